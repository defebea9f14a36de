package middleware_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// each makes a batch handler of one that takes a message.
func each(h handler) batchHandler {
	return func(ctx context.Context, tx outbox.Tx, msgs []*message.Message) error {
		for _, m := range msgs {
			if err := h(ctx, tx, m); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestABatchSkipsRepeatsAndIsolatesItsOffender(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var (
			arrived, acked sync.WaitGroup
			toArrive       atomic.Int64
			largest        int
			running        = make(chan struct{})
			body           = each(r.failing(errBroken, nil))
		)
		once := r.once()
		r.serve(once, once.HandleBatch(middleware.BatchConfig{Size: 40, Workers: 1}, func(ctx context.Context, tx outbox.Tx, msgs []*message.Message) error {
			if largest = max(largest, len(msgs)); msgs[0].UUID == "first" {
				close(running)
				arrived.Wait() // the others pile up behind this batch
			}
			assert.NotEmpty(t, millrace.IdempotencyKey(msgs[0].Context()))
			return body(ctx, tx, msgs)
		}), func(next message.HandlerFunc) message.HandlerFunc {
			return func(m *message.Message) ([]*message.Message, error) {
				if m.Metadata["leads"] == "" && toArrive.Add(-1) >= 0 {
					arrived.Done()
				}
				return next(m)
			}
		})

		want := []string{"first"}
		for i := range 100 {
			want = append(want, fmt.Sprint(i))
		}
		others := slices.Concat(want[:50], []string{"bad", "7", "7"}, want[50:])
		arrived.Add(len(others))
		toArrive.Store(int64(len(others)))
		first := msg("first", "first")
		first.Metadata["leads"] = "yes"
		acked.Go(func() { assert.True(t, r.source.deliver(first)) })
		<-running
		for _, id := range others {
			acked.Go(func() { assert.True(t, r.source.deliver(msg(id, id))) })
		}
		acked.Wait()
		r.deliver(msg("bad", "behind"))

		letter := r.deadLetter()
		require.Equal(t, []any{"bad", "broken", 3, 1}, []any{letter.EventID, letter.Error, letter.Attempts, letter.Waiting})
		require.ElementsMatch(t, want, r.effects())
		require.True(t, 20 < largest && largest <= 40, "the largest batch had %d", largest)
	})
}
