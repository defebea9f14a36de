package admin_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func readStatus(t *testing.T, s *scene.Scene) admin.Status {
	t.Helper()
	status, err := s.Admin.Status(t.Context())
	require.NoError(t, err)
	return status
}

func checks(findings []admin.Finding) (names []string) {
	for _, f := range findings {
		names = append(names, f.Check+" "+string(f.Level))
	}
	return names
}

// fillLog adds events e1, e2... with keys k1, k2..., a millisecond apart and up to an hour ago.
func fillLog(t *testing.T, s *scene.Scene, n int) {
	t.Helper()
	s.Exec(t, `INSERT INTO {schema}.outbox SELECT nextval('{schema}.outbox_seq'), now() - interval '1 hour' - ($1 - n) * interval '1 ms',
		'e' || n, 'orders', 'k' || n, '', '' FROM generate_series(1, $1::int) n`, n)
}

// openWriter adds an event in a transaction that it leaves open.
func openWriter(t *testing.T, s *scene.Scene) pgx.Tx {
	t.Helper()
	tx, err := s.Pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(t.Context()) })
	require.NoError(t, outbox.Writer{Schema: s.Schema}.Add(t.Context(), tx, outbox.Event{ID: "late", Topic: scene.Orders, Payload: []byte{}}))
	return tx
}

func TestStatusShowsTheBacklogWithoutARelay(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	require.Equal(t, []string{"relay warning"}, checks(readStatus(t, s).Trouble()), "a schema that only consumes needs no relay")

	fillLog(t, s, 3)
	s.Add(outbox.Event{Topic: "a", Delay: time.Hour}, outbox.Event{Topic: "a", DeliverAt: time.Now().Add(-time.Minute)})
	s.Exec(t, `INSERT INTO {schema}.outbox_lease VALUES (true, 'token', 'died', now())`)
	status := readStatus(t, s)
	o := status.Outbox
	require.Equal(t, []int64{3, 2, 1}, []int64{o.Pending, o.Delayed, o.Overdue})
	require.False(t, o.PendingEstimated)
	require.InDelta(t, time.Hour, status.Age(o.OldestPending), float64(time.Minute))
	require.Nil(t, o.Leader)
	require.Equal(t, []string{"relay problem", "backlog problem"}, checks(status.Trouble()))
	require.Len(t, status.Tables, 9)
	require.Positive(t, status.Tables[0].Bytes)

	s.Relay()
	s.Await(4, `SELECT high FROM {schema}.outbox_cursor`)
	status = readStatus(t, s)
	require.Zero(t, status.Outbox.Pending)
	require.Zero(t, status.Outbox.OldestPending)
	require.True(t, status.Outbox.Leader.ExpiresAt.After(status.At))
	require.Empty(t, status.Trouble())
}

func TestStatusCountsAnEventThatCommittedIntoAGap(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	tx := openWriter(t, s)
	s.Add(outbox.Event{Topic: scene.Orders})
	s.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 2, gaps = '{[1,2)}'`)
	o := readStatus(t, s).Outbox
	require.Equal(t, []int64{0, 1}, []int64{o.Pending, o.Gaps})
	require.NotZero(t, o.OldestGap)

	require.NoError(t, tx.Commit(t.Context()))
	o = readStatus(t, s).Outbox
	require.EqualValues(t, 1, o.Pending)
	require.NotZero(t, o.OldestPending)
}

func TestStatusNamesWhatIsStuck(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "p1", "p2")
	s.Deliver("a", "bad", "m1", "m2", "m3")
	s.Stick("order-1")
	s.Exec(t, `INSERT INTO {schema}.processed_events (consumer, event_id) VALUES ('audit', 'x')`)

	status := readStatus(t, s)
	require.EqualValues(t, 2, status.Outbox.Parked)
	require.Equal(t, admin.Consumer{Name: "audit"}, status.Consumers[0])
	billing := status.Consumers[1]
	require.NotZero(t, billing.OldestHeld)
	require.Equal(t, admin.Consumer{Name: "billing", Stored: 3, DeadLetters: 1, OldestHeld: billing.OldestHeld}, billing)
	require.Contains(t, status.Sagas, admin.SagaCount{Status: saga.Stuck, Count: 1})
	require.Equal(t, []string{"parked problem", "dead-letters problem", "stuck-sagas problem"}, checks(status.Trouble()))
}

func TestStatusLabelsWhatItDidNotCountInFull(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	fillLog(t, s, 60_000)
	// With 100 consumers each has a share of 1,000.
	s.Exec(t, `INSERT INTO {schema}.inbox (attempts, vouched, reached, lane, consumer, handler, topic, event_id, uuid, headers)
		SELECT 1, true, true, int4send(n), 'c' || lpad(least(n, 100)::text, 3, '0'), '', '', n, '', '' FROM generate_series(1, 1200) n`)
	status := readStatus(t, s)
	require.EqualValues(t, 60_000, status.Outbox.Pending)
	require.True(t, status.Outbox.PendingEstimated)
	require.Len(t, status.Consumers, 100)
	small, large := status.Consumers[0], status.Consumers[99]
	require.Equal(t, admin.Consumer{Name: "c001", Stored: 1, DeadLetters: 1, OldestHeld: small.OldestHeld}, small)
	require.Equal(t, admin.Consumer{
		Name: "c100", Stored: 1000, StoredCapped: true, DeadLetters: 1000, DeadLettersCapped: true, OldestHeld: large.OldestHeld,
	}, large)
}

func TestStatusNamesASagaThatNoOrchestratorLooksAt(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	add := func(id, status, watcher, due string) {
		s.Exec(t, `INSERT INTO {schema}.sagas SELECT now(), now(), at, at, 1, $1, 'checkout', $2, $3, '{}', '{}'
			FROM (SELECT now() + $4::text::interval) due(at)`, id, status, watcher, due)
	}
	add("to be pruned", "completed", "", "-1 day")
	add("needs a deploy", "waiting", "#0a", "-1 day")
	add("in time", "running", "a.replies", "1 hour")
	require.Equal(t, []string{"relay warning", "waiting-sagas warning"}, checks(readStatus(t, s).Trouble()))

	add("forgotten", "running", "b.replies", "-1 hour")
	status := readStatus(t, s)
	require.InDelta(t, time.Hour, status.Age(status.OldestUnwatched), float64(time.Minute))
	require.Equal(t, "orchestrator problem", checks(status.Trouble())[0])
}
