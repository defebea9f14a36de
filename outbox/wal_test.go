package outbox_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
)

func newWALRig(t *testing.T) *rig {
	r := newRig(t).in(outbox.ModeWAL)
	cfg := r.Pool.Config()
	cfg.ConnConfig.Tracer = &statements{}
	r.usePool(cfg)
	return r
}

// unhurried keeps a slow machine from sending a test back to the table.
var unhurried = outbox.RelayConfig{WAL: outbox.WALConfig{MaxLag: time.Minute}}

// slot returns a query for the slot of the nth stream.
func (r *rig) slot(n int) string {
	r.t.Helper()
	return `FROM pg_replication_slots WHERE slot_name = '` + r.logged(streaming, n)["slot"] + `'`
}

// stall has the broker hang until resume is called.
func (r *rig) stall() (hanging <-chan struct{}, resume func()) {
	reached, release := make(chan struct{}), make(chan struct{})
	reach, resume := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(release) })
	r.t.Cleanup(resume)
	r.intercept(func(string, *message.Message) error {
		reach()
		<-release
		return nil
	})
	return reached, resume
}

func TestStreamedEventsAreTheSameAsPolledOnes(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	stop := r.relay(r.broker, unhurried)
	noise := make([]byte, 900_000)
	_, _ = rand.Read(noise)
	odd := "\xff\x00'\\"
	r.commit(
		outbox.Event{ID: "tombstone", Topic: "orders", Key: "k"},
		outbox.Event{ID: "empty", Topic: "orders", Payload: []byte{}},
		outbox.Event{ID: "odd", Topic: "é", Key: "é", Payload: []byte(odd), Headers: map[string]string{odd: odd, "blank": ""}},
		outbox.Event{ID: "out of line", Topic: "orders", Payload: noise, Headers: map[string]string{"h": string(noise[:9000])}},
		outbox.Event{ID: "compressed", Topic: "orders", Payload: make([]byte, 900_000)},
		outbox.Event{ID: "delayed", Topic: "orders", Delay: time.Millisecond})
	ids := r.await(6)
	stop()
	require.Equal(t, "6", r.logged(stopped, 1)["events"])

	r.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 0`)
	polled := rigOn(t, r.Database)
	polled.start()
	polled.await(6)
	for _, id := range ids {
		require.Equal(t, polled.message(id).Payload, r.message(id).Payload, id)
		require.Equal(t, polled.message(id).Metadata, r.message(id).Metadata, id)
	}
	require.Nil(t, r.message("tombstone").Payload)
	require.NotNil(t, r.message("empty").Payload)
	require.WithinDuration(t, time.Now(), millrace.Time(r.message("odd")), time.Minute)
}

func TestAHugeTransactionIsStreamedInBoundedPages(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	publisher := &sizing{broker: r.broker}
	stop := r.relay(publisher, unhurried)
	small := slices.Repeat([]outbox.Event{{Topic: "orders"}}, 11_000)
	large := slices.Repeat([]outbox.Event{{Topic: "orders", Payload: make([]byte, 900_000)}}, 30)
	r.commit(slices.Concat(small, large, small)...)
	r.until(nothingPending)
	stop()
	require.Equal(t, "22030", r.logged(stopped, 1)["events"])
	require.Equal(t, 22_030, publisher.records)
	require.LessOrEqual(t, publisher.maxRecords, 5000)
	require.Less(t, publisher.maxBytes, 6<<20)
}

func TestEventsCommittedWhileTheSlotIsLostComeFromTheTable(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	r.start()
	r.commit(event("k", "before"))
	r.await(1)
	// While this is open, no new slot can be made.
	blocker := r.begin(event("k", "late"))
	r.Exec(t, `SELECT pg_terminate_backend(active_pid, 10000) `+r.slot(1))
	r.commit(event("k", "meanwhile"))
	require.Equal(t, []string{"before", "meanwhile"}, r.await(2))
	require.NoError(t, blocker.Commit(t.Context()))

	r.logged(streaming, 2)
	r.commit(event("k", "after"))
	require.Equal(t, []string{"before", "meanwhile", "late", "after"}, r.await(4))
}

func TestARestartResumesWithinAHalfSentTransaction(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	hanging := make(chan struct{})
	stop := r.relay(gated{r.broker, func(msg *message.Message) error {
		if msg.UUID == "e7000" {
			close(hanging)
			<-msg.Context().Done()
		}
		return msg.Context().Err()
	}}, outbox.RelayConfig{DrainTimeout: time.Millisecond})
	events, ids := numbered("k", "e", 8000)
	r.commit(events...)
	written := r.lsn()
	<-hanging
	r.until(`(SELECT confirmed_flush_lsn >= ` + written + ` ` + r.slot(1) + `)`)
	stop()
	require.GreaterOrEqual(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending`), int64(1000))
	r.until(`NOT EXISTS (SELECT ` + r.slot(1) + `)`)

	r.start()
	require.Equal(t, ids, r.await(8000))
}

// lsn returns the end of the WAL, as a literal.
func (r *rig) lsn() string {
	return fmt.Sprintf(`'0/0'::pg_lsn + %d`, r.Int(r.t, `SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint`))
}

func TestAStalledBrokerCostsTheSlotAndNoEvents(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	r.relay(r.broker, outbox.RelayConfig{WAL: outbox.WALConfig{MaxLag: 500 * time.Millisecond}})
	hanging, resume := r.stall()
	r.commit(event("k", "first"))
	<-hanging
	events, ids := numbered("k", "e", 11_000)
	r.commit(events...)
	r.until(`NOT EXISTS (SELECT ` + r.slot(1) + `)`)

	resume()
	require.Equal(t, append([]string{"first"}, ids...), r.await(11_001))
	require.Contains(t, r.logged(stopped, 1)["reason"], "behind")
	r.logged(streaming, 2)
}

func TestAGapWhoseRowIsStillInTheStreamStaysOpen(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	stop := r.relay(r.broker, unhurried)
	late := r.begin(event("late", "late"))
	r.commit(event("", "between"))
	rolledBack := r.begin(event("k", "rolled back"))
	r.commit(event("", "above"))
	r.until(`(SELECT gaps = '{[1,2),[3,4)}' FROM {schema}.outbox_cursor)`)

	hanging, resume := r.stall()
	r.commit(event("k", "first"))
	<-hanging
	events, _ := numbered("k", "e", 11_000)
	r.commit(events...)
	searches := r.countStatements(`NOT EXISTS (SELECT FROM {schema}.outbox WHERE`)
	require.NoError(t, late.Commit(t.Context()))
	require.NoError(t, rolledBack.Rollback(t.Context()))
	require.Eventually(t, func() bool { return searches() >= 2 }, patience, 10*time.Millisecond)

	resume()
	require.Contains(t, r.await(11_004), "late")
	r.until(noGaps + " AND " + nothingPending)
	stop()
	require.Equal(t, "11004", r.logged(stopped, 1)["events"])
}

func TestAnIdleRelayDoesNotReadTheLog(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	r.relay(r.broker, unhurried)
	r.commit(event("k", "a"))
	r.until(nothingPending)
	reads, chores := r.countStatements(`FROM {schema}.outbox WHERE seq >`), r.countStatements(`FROM {schema}.outbox_delayed`)
	require.Eventually(t, func() bool { return chores() >= 5 }, patience, 10*time.Millisecond)
	require.Zero(t, reads())
}

func TestSwitchingModesUnderLoadLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	r.Exec(t, `CREATE TABLE {schema}.accounts AS SELECT id, 0 AS version FROM generate_series(0, 3) id`)
	stop := r.start()
	load, enough := context.WithCancel(t.Context())
	defer enough()
	rollback := errors.New("roll back")
	var writers errgroup.Group
	for w := range 6 {
		writers.Go(func() error {
			for n := w; load.Err() == nil; n++ {
				err := pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
					id, version := n%4, 0
					err := tx.QueryRow(t.Context(), r.SQL(`UPDATE {schema}.accounts SET version = version + 1 WHERE id = $1 RETURNING version`), id).Scan(&version)
					if err == nil {
						err = r.events.Add(t.Context(), tx, event(strconv.Itoa(id), fmt.Sprint(id, "/", version)))
					}
					if err == nil && n%7 == 0 {
						return rollback
					}
					return err
				})
				if err != nil && !errors.Is(err, rollback) {
					return err
				}
			}
			return nil
		})
	}
	flow := func() { r.await(len(r.await(0)) + 100) }
	for round := range 3 {
		flow()
		r.Exec(t, `SELECT pg_terminate_backend(active_pid) `+r.slot(2*round+1))
		r.logged(streaming, 2*round+2)
		flow()
		stop()
		stop = r.relay(r.broker, outbox.RelayConfig{Mode: outbox.ModePoll})
		flow()
		stop()
		stop = r.start()
		r.logged(streaming, 2*round+3)
	}
	enough()
	require.NoError(t, writers.Wait())

	r.until(noGaps + " AND " + nothingPending)
	stop()
	for id := range 4 {
		var want []string
		for version := range r.Int(t, `SELECT version FROM {schema}.accounts WHERE id = $1`, id) {
			want = append(want, fmt.Sprint(id, "/", version+1))
		}
		require.Equal(t, want, r.ofKey(strconv.Itoa(id)))
	}
	require.Zero(t, r.repeats)
	require.NotEqual(t, "0", r.logged(stopped, 2)["events"])
}
