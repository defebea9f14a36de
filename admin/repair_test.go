package admin_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func changes(t *testing.T, want int) func(int, error) {
	return func(got int, err error) {
		t.Helper()
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestParkedEventsAreListedWithWhatHoldsThem(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "a1", "a2", "a3")
	s.Park("", "loose")
	store, ctx := s.Admin.Outbox, t.Context()

	all, err := store.ListParked(ctx, outbox.ParkedFilter{}, outbox.Page{})
	require.NoError(t, err)
	var standing []string
	for _, e := range all {
		standing = append(standing, fmt.Sprintln(e.EventID, e.Behind, e.Waiting, e.Error != ""))
	}
	require.Equal(t, []string{"a1 0 2 true\n", "a2 1 0 false\n", "a3 1 0 false\n", "loose 0 0 true\n"}, standing)
	page, err := store.ListParked(ctx, outbox.ParkedFilter{Key: "a"}, outbox.Page{After: 1, Limit: 1})
	require.NoError(t, err)
	require.Equal(t, all[1:2], page)

	changes(t, 1)(store.CountParked(ctx, outbox.ParkedFilter{Topic: " invoices ", Error: "FOR LOOSE"}))
	changes(t, 0)(store.CountParked(ctx, outbox.ParkedFilter{Key: "a\x00\xff"}))
	changes(t, 0)(store.CountParked(ctx, outbox.ParkedFilter{Before: all[0].ParkedAt}))
	whole, err := store.GetParked(ctx, 2)
	require.NoError(t, err)
	require.Equal(t, "a2", string(whole.Payload))
	_, err = store.GetParked(ctx, 0)
	require.ErrorIs(t, err, outbox.ErrNotFound)
	_, err = store.DiscardParked(ctx, outbox.ParkedFilter{})
	require.ErrorContains(t, err, "set All")
}

func TestRetryingALaterEventSendsItsKeyInOrder(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "a1", "a2", "a3")
	s.Park("b", "b1")
	s.Mend()
	changes(t, 1)(s.Admin.Outbox.RetryParked(t.Context(), outbox.ParkedFilter{EventID: "a3"}))
	s.AwaitSent("a1", "a2", "a3")
	s.Await(1, `SELECT count(*) FROM {schema}.outbox_parked`)
}

func TestDiscardLetsTheRestOfTheKeyGoOnAndLeavesNothingToResend(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "a1", "a2", "a3", "a4")
	s.Mend()
	changes(t, 1)(s.Admin.Outbox.DiscardParked(t.Context(), outbox.ParkedFilter{EventID: "a3"}))
	require.Zero(t, s.Int(t, `SELECT count(*) FROM {schema}.outbox_parked WHERE retry_at IS NOT NULL AND id <> 'a1'`))
	changes(t, 1)(s.Admin.Outbox.DiscardParked(t.Context(), outbox.ParkedFilter{EventID: "a1"}))
	s.AwaitSent("a2", "a4")
	s.Await(0, `SELECT count(*) FROM {schema}.outbox_parked`)
	changes(t, 2)(s.Admin.Outbox.Resend(t.Context(), outbox.Resend{All: true, DryRun: true}))
}

func TestDiscardingALongKeySendsNoneOfIt(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	ids := make([]string, 2500)
	for i := range ids {
		ids[i] = fmt.Sprint("a", i)
	}
	s.Park("a", ids...)
	s.Mend()
	changes(t, len(ids))(s.Admin.Outbox.DiscardParked(t.Context(), outbox.ParkedFilter{Key: "a"}))
	s.Add(outbox.Event{ID: "next", Topic: scene.Refused, Key: "a"})
	s.AwaitSent("next")
}

// Deleting it then would report as discarded an event that arrives, and after later ones.
func TestDiscardWaitsForAnAttemptThatIsUnderWay(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	armed, inFlight, release := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s.BeforeSend = func(ctx context.Context, r outbox.Record) {
		select {
		case <-armed:
			if r.ID == "a1" {
				close(inFlight)
				select {
				case <-release:
				case <-ctx.Done():
				}
			}
		default:
		}
	}
	s.Park("a", "a1")
	s.Mend()
	close(armed)
	changes(t, 1)(s.Admin.Outbox.RetryParked(t.Context(), outbox.ParkedFilter{All: true}))
	<-inFlight

	impatient, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	n, err := s.Admin.Outbox.DiscardParked(impatient, outbox.ParkedFilter{All: true})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, n)

	s.Add(outbox.Event{ID: "a2", Topic: scene.Refused, Key: "a"})
	s.Relay()
	close(release)
	s.AwaitSent("a1", "a2")
}

func TestRepairsTakeTurnsWithTheLeader(t *testing.T) {
	t.Parallel()
	for name, leaderHolds := range map[string]string{
		"that is parking": `SELECT FROM {schema}.outbox_lease FOR UPDATE`,
		"that is new":     `INSERT INTO {schema}.outbox_lease VALUES (true, 'new', '', now())`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := scene.New(t)
			const park = `INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, key, headers, retry_at) VALUES ($1, now(), '', 't', 'k', '', $2)`
			s.Exec(t, park, 1, time.Now().Add(time.Hour))
			if name == "that is parking" {
				s.Exec(t, `INSERT INTO {schema}.outbox_lease VALUES (true, 'old', '', now())`)
			}
			leader, err := s.Pool.Begin(t.Context())
			require.NoError(t, err)
			defer leader.Rollback(t.Context())
			_, err = leader.Exec(t.Context(), s.SQL(leaderHolds))
			require.NoError(t, err)
			_, err = leader.Exec(t.Context(), s.SQL(park), 2, nil)
			require.NoError(t, err)

			var repair sync.WaitGroup
			repair.Go(func() {
				_, err := s.Admin.Outbox.DiscardParked(t.Context(), outbox.ParkedFilter{Seq: 1})
				assert.NoError(t, err)
			})
			s.Await(1, fmt.Sprintf(`SELECT count(*) FROM pg_stat_activity WHERE %d = ANY(pg_blocking_pids(pid))`, testenv.PID(t, leader)))
			require.NoError(t, leader.Commit(t.Context()))
			repair.Wait()
			require.EqualValues(t, 2, s.Int(t, `SELECT sum(seq) FROM {schema}.outbox_parked WHERE retry_at IS NOT NULL`), "the next event must be due")
			require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.outbox_lease WHERE token <> ''`))
		})
	}
}

func header(r outbox.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func TestResendKeepsTheIDAndTheTime(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Add(outbox.Event{ID: "a1", Topic: scene.Orders, Key: "a", Type: "placed"}, outbox.Event{ID: "b1", Topic: scene.Orders, Key: "b"},
		outbox.Event{ID: "a2", Topic: scene.Orders, Key: "a"})
	s.Park("a", "parked")

	changes(t, 2)(s.Admin.Outbox.Resend(t.Context(), outbox.Resend{Key: "a"}))
	sent := s.AwaitSent("a1", "b1", "a2", "a1", "a2")
	first, again := sent[0], sent[3]
	require.Equal(t, header(first, millrace.MetaTime), header(again, millrace.MetaTime))
	require.Equal(t, "placed", header(again, millrace.MetaType))
	require.Equal(t, first.Payload, again.Payload)
	require.Greater(t, header(again, outbox.HeaderResent), header(first, millrace.MetaTime))

	// A handler may pass the header on, and its event is no copy for that.
	s.Add(outbox.Event{ID: "heir", Topic: scene.Orders, Key: "a", Headers: map[string]string{outbox.HeaderResent: header(again, outbox.HeaderResent)}})
	s.Relay()
	changes(t, 3)(s.Admin.Outbox.Resend(t.Context(), outbox.Resend{Key: "a"}))
	s.AwaitSent("a1", "b1", "a2", "a1", "a2", "heir", "a1", "a2", "heir")
}

func TestResendPicksOnlySentEventsAndIsNotLateForTheirAge(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	fillLog(t, s, 60_000)
	s.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 59990, gaps = '{[5,7)}'`)
	store, ctx := s.Admin.Outbox, t.Context()
	var since, until time.Time
	require.NoError(t, s.Pool.QueryRow(ctx, s.SQL(`SELECT min(created_at), max(created_at) FROM {schema}.outbox WHERE seq IN (45000, 56000)`)).Scan(&since, &until))

	var done []float64
	changes(t, 59_988)(store.Resend(ctx, outbox.Resend{Topic: "orders", DryRun: true, Progress: func(_ int, part float64) { done = append(done, part) }}))
	require.Len(t, done, 2)
	require.EqualValues(t, 1, done[1])
	changes(t, 0)(store.Resend(ctx, outbox.Resend{Topic: "other"}))
	_, err := store.Resend(ctx, outbox.Resend{})
	require.ErrorContains(t, err, "set All")

	s.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 60000, gaps = '{}'`)
	changes(t, 11_000)(store.Resend(ctx, outbox.Resend{Since: since, Until: until}))
	require.EqualValues(t, 11_000, s.Int(t, `SELECT count(*) FROM {schema}.outbox WHERE seq > 60000 AND id = 'e' || (seq - 15001)`))
	status := readStatus(t, s)
	require.EqualValues(t, 11_000, status.Outbox.Pending)
	require.Less(t, status.Age(status.Outbox.OldestPending), 5*time.Minute)
}
