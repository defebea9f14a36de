package outbox_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
)

// batches is a BatchPublisher made of a function.
type batches struct {
	*broker
	publish func([]outbox.Record) []error
}

func (b batches) PublishBatch(_ context.Context, records []outbox.Record) []error {
	return b.publish(records)
}

// sizing is a BatchPublisher that only looks at how much it is given at once.
type sizing struct {
	*broker
	records, maxRecords, maxBytes int
}

func (s *sizing) PublishBatch(_ context.Context, records []outbox.Record) []error {
	size := 0
	for _, r := range records {
		size += len(r.Payload)
	}
	s.records, s.maxRecords, s.maxBytes = s.records+len(records), max(s.maxRecords, len(records)), max(s.maxBytes, size)
	return nil
}

func TestABacklogIsReadInBoundedPages(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		small := slices.Repeat([]outbox.Event{{Topic: "orders"}}, 11_000)
		large := slices.Repeat([]outbox.Event{{Topic: "orders", Payload: make([]byte, 900_000)}}, 30)
		r.commit(slices.Concat(small, large, small)...)
		publisher := &sizing{broker: r.broker}
		stop := r.relay(publisher, outbox.RelayConfig{})
		r.until(nothingPending)
		stop()
		require.Equal(t, 22_030, publisher.records)
		require.LessOrEqual(t, publisher.maxRecords, 5000)
		require.Less(t, publisher.maxBytes, 6<<20)
	})
}

// Held events count only their own bytes, so thousands that each kept a page alive
// would take gigabytes.
func TestAnEventThatIsHeldForAnotherTryDoesNotKeepItsPageInMemory(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		var sent []weak.Pointer[byte]
		var count atomic.Int64
		r.relay(batches{r.broker, func(records []outbox.Record) []error {
			errs := make([]error, len(records))
			for i, record := range records {
				if record.ID == "held" {
					errs[i] = errors.New("its partition has no leader")
					continue
				}
				sent = append(sent, weak.Make(&record.Payload[0]))
				count.Add(1)
			}
			return errs
		}}, outbox.RelayConfig{DrainTimeout: time.Millisecond})
		others := slices.Repeat([]outbox.Event{{Topic: "orders", Payload: make([]byte, 1000)}}, 100)
		r.commit(slices.Concat(others, []outbox.Event{event("k", "held")}, others)...)

		require.Eventually(t, func() bool { return count.Load() == 200 }, patience, time.Millisecond)
		require.Eventually(t, func() bool {
			runtime.GC()
			return !slices.ContainsFunc(sent, func(p weak.Pointer[byte]) bool { return p.Value() != nil })
		}, patience, 100*time.Millisecond, "the payloads of sent events are freed")
	})
}

func TestDelayedEventsJoinTheLogInBoundedTransactions(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	events, ids := numbered("k", "e", 2112)
	for i := range events {
		if events[i].Delay = time.Microsecond; i < 6 {
			events[i].Payload = make([]byte, 900_000)
		} else if i < 12 {
			events[i].Headers = map[string]string{"large": string(make([]byte, 900_000))}
		}
	}
	r.commit(events...)
	r.start()
	require.Equal(t, ids, r.await(len(ids)))

	const moves = ` FROM (SELECT count(*) AS events, sum(length(headers) + length(payload)) AS bytes FROM {schema}.outbox GROUP BY xmin::text) moves`
	require.LessOrEqual(t, r.Int(t, `SELECT max(events)`+moves), int64(1000))
	require.Less(t, r.Int(t, `SELECT max(bytes)`+moves), int64(4<<20+outbox.MaxEventBytes))
}
