package outbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
)

func TestAStandbySendsNothingUntilTheLeaderHandsOver(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		stop := r.relay(r.broker, outbox.RelayConfig{Lease: time.Hour})
		r.until(someoneLeads)
		var byStandby atomic.Int64
		r.relay(gated{r.broker, func(*message.Message) error { byStandby.Add(1); return nil }}, outbox.RelayConfig{Lease: time.Hour})
		r.settle()
		require.Zero(t, byStandby.Load())

		stop()
		r.commit(event("k", "a"))
		r.await(5)
		require.EqualValues(t, 1, byStandby.Load(), "a clean hand-over repeats nothing")
	})
}

func TestALeaderThatWakesAfterItsLeaseHasPassedChangesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		asleep, wake := make(chan struct{}), make(chan struct{})
		fallAsleep := sync.OnceFunc(func() { close(asleep) })
		r.commit(event("k", "a"))
		// With so long a lease, only the database can tell it that it has been deposed.
		stopOld := r.relay(gated{r.broker, func(*message.Message) error {
			fallAsleep()
			<-wake
			return nil
		}}, outbox.RelayConfig{Lease: time.Hour})
		<-asleep
		r.Exec(t, `UPDATE {schema}.outbox_lease SET token = 'another'`)
		r.commit(event("k", "b"))
		close(wake)
		r.await(1)
		stopOld()
		require.EqualValues(t, 2, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending`), "it saved the cursor")
		require.Equal(t, []string{"a"}, r.ofKey("k"), "it read on")
		require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.outbox_lease WHERE token = 'another'`))

		r.start()
		r.Exec(t, `UPDATE {schema}.outbox_lease SET expires_at = now()`)
		require.Equal(t, []string{"a", "b"}, r.await(2))
	})
}

func TestALeaderThatCannotRenewStopsSending(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		sending, stopped := make(chan struct{}, 100), make(chan struct{}, 100)
		r.intercept(func(_ string, msg *message.Message) error {
			sending <- struct{}{}
			<-msg.Context().Done()
			stopped <- struct{}{}
			return msg.Context().Err()
		})
		r.commit(event("k", "a"))
		r.relay(r.broker, outbox.RelayConfig{Lease: time.Second})
		<-sending
		blocker := r.begin()
		_, err := blocker.Exec(t.Context(), r.SQL(`SELECT FROM {schema}.outbox_lease FOR UPDATE`))
		require.NoError(t, err)
		select {
		case <-stopped:
		case <-time.After(10 * time.Second):
			require.FailNow(t, "it is still sending, long after its lease")
		}

		r.intercept(nil)
		require.NoError(t, blocker.Rollback(t.Context()))
		require.Equal(t, []string{"a"}, r.await(1))
	})
}

func TestShutdownIsBoundedWhenThePublisherHangs(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		hanging, release := make(chan struct{}), make(chan struct{})
		defer close(release)
		stop := r.relay(gated{r.broker, func(msg *message.Message) error {
			close(hanging)
			<-release
			return down(msg)
		}}, outbox.RelayConfig{DrainTimeout: 50 * time.Millisecond})
		r.commit(event("k", "a"))
		<-hanging
		stop()
		require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending`))
		require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox_lease`))
	})
}

func TestNewRelayNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for want, cfg := range map[string]outbox.RelayConfig{
		"schema name":         {Schema: `a"b`},
		"Retention is -1ns":   {Retention: -1},
		"Retention is 7ns":    {Retention: 7},
		"DrainTimeout is 5µs": {DrainTimeout: 5000},
		"must be at least":    {Lease: 10},
		"must be poll or wal": {Mode: "cdc"},
		"MaxLag is 1ns":       {Mode: " WAL\r\n", WAL: outbox.WALConfig{MaxLag: 1}},
	} {
		_, err := outbox.NewRelay(r.Pool, r.broker, cfg)
		require.ErrorContains(t, err, want)
	}
	_, err := outbox.NewRelay(r.Pool, nil, outbox.RelayConfig{})
	require.ErrorContains(t, err, "needs a pool and a publisher")
}

func TestACursorThatWasDeletedIsNamedWithItsRemedy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	relay, err := outbox.NewRelay(r.Pool, r.broker, outbox.RelayConfig{Schema: r.Schema, Lease: time.Hour, Logger: slog.New(r.log)})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	whileLeading := make(chan error, 1)
	go func() { whileLeading <- relay.Run(ctx) }()
	r.until(someoneLeads)
	r.Exec(t, `DELETE FROM {schema}.outbox_cursor`)
	r.commit(event("k", "a"))
	require.ErrorContains(t, <-whileLeading, "outbox_cursor is empty")

	r.Exec(t, `DELETE FROM {schema}.outbox_lease`)
	_, remedy, found := strings.Cut(fmt.Sprint(relay.Run(ctx)), "run: ")
	require.True(t, found)
	r.Exec(t, remedy)
	r.start()
	r.until(nothingPending)
}
