package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

var errBroken = errors.New("broken")

func TestTheRelayCountsWhatItSendsAndWhatFails(t *testing.T) {
	r := newRig(t)
	r.gauges()
	r.add(t.Context(), order("a", "flaky"))
	r.reaches(1, "millrace_outbox_pending")
	r.reaches(0, "millrace_outbox_leased")

	var outage atomic.Int64
	stop := r.relay(gated{r.broker, func(msg *message.Message) error {
		switch {
		case msg.UUID == "large":
			return outbox.ErrRefused
		case outage.Add(1) <= 2:
			return errBroken
		}
		return nil
	}})
	r.reaches(1, "millrace_relay_sent_total", "topic", "orders")
	r.reaches(2, "millrace_relay_broker_failures_total", "reason", "unavailable")
	r.reaches(0, "millrace_relay_broker_failures_total", "reason", "refused")
	r.reaches(2, "millrace_relay_retries_total")
	r.reaches(3, "millrace_relay_broker_duration_seconds")
	r.reaches(1, "millrace_relay_latency_seconds")
	r.reaches(1, "millrace_relay_leader")

	r.add(t.Context(), order("b", "large"), order("b", "behind"), outbox.Event{Topic: "refunds"})
	r.reaches(1, "millrace_relay_sent_total", "topic", "refunds")
	r.reaches(1, "millrace_relay_sent_total", "topic", "orders")
	r.reaches(2, "millrace_outbox_parked")
	r.reaches(0, "millrace_outbox_pending")
	require.Positive(t, values(t, "millrace_relay_broker_failures_total", "schema", r.Schema, "reason", "refused")[0])

	stop()
	r.reaches(0, "millrace_relay_repeats_total")
	require.Empty(t, values(t, "millrace_relay_leader", "schema", r.Schema))
}

func TestARelayThatCannotSaveItsProgressCountsTheRepeats(t *testing.T) {
	r := newRig(t)
	r.add(t.Context(), order("a", "1"), order("a", "2"), order("a", "3"))
	r.Exec(t, `ALTER TABLE {schema}.outbox_cursor ADD CONSTRAINT stuck CHECK (high = 0)`)
	var calls atomic.Int64
	r.relay(gated{r.broker, func(*message.Message) error {
		if calls.Add(1) > 3 {
			return errBroken // so the second term has nothing to save
		}
		return nil
	}})
	r.reaches(3, "millrace_relay_repeats_total")
	r.reaches(1, "millrace_relay_interruptions_total")
}

func TestTopicLabelsAreBounded(t *testing.T) {
	r := newRig(t)
	events := make([]outbox.Event, telemetry.MaxValues+20)
	for i := range events {
		events[i].Topic = fmt.Sprint("tenant-", i)
	}
	r.add(t.Context(), events...)
	r.relay(r.broker)
	r.reaches(20, "millrace_relay_sent_total", "topic", telemetry.Other)
	require.Len(t, values(t, "millrace_relay_sent_total", "schema", r.Schema), telemetry.MaxValues+1)
}

func TestAConsumerCountsEachFate(t *testing.T) {
	r := newRig(t)
	r.gauges()
	r.relay(r.broker)
	r.consume(func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
		if msg.UUID == "bad" {
			return errBroken
		}
		return nil
	})
	inventory := []string{"consumer", "inventory"}
	r.add(t.Context(), order("a", "good"), order("a", "good"), order("b", "bad"))
	r.reaches(1, "millrace_inbox_dead_letters", inventory...)
	r.add(t.Context(), order("b", "behind"))
	r.reaches(2, "millrace_inbox_stored", inventory...)
	require.Positive(t, values(t, "millrace_inbox_held_age_seconds", "schema", r.Schema)[0])

	for name, want := range map[string]float64{
		"handled_total": 1, "duplicates_total": 1, "failures_total": 2, "stored_total": 2, "duration_seconds": 3,
	} {
		r.reaches(want, "millrace_consumer_"+name, "consumer", "inventory", "handler", "reserve")
	}
}

func TestAFailedCleanUpIsCounted(t *testing.T) {
	t.Parallel()
	name := testenv.Name(t)
	janitor := pg.NewJanitor(testenv.Logger(t), name, func(context.Context) error { return errBroken })
	require.Equal(t, []float64{0}, values(t, "millrace_chore_failures_total", "chore", name))
	janitor.Nudge()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		require.Equal(c, []float64{1}, values(c, "millrace_chore_failures_total", "chore", name))
	}, patience, 10*time.Millisecond)
}
