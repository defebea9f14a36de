package consume

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
)

// A batcher keeps the consumer's promises of package flow, and fails keys at random.
type batcher struct {
	mu     sync.Mutex
	queued []*message.Message
}

func (b *batcher) receive(msg *message.Message) {
	delivery := flow.From(msg.Context())
	b.mu.Lock()
	defer b.mu.Unlock()
	if delivery.Stale() {
		msg.Nack()
		return
	}
	b.queued = append(b.queued, msg)
	delivery.Next()
}

// run settles all that is queued, and returns the messages that took effect.
func (b *batcher) run(random *rand.Rand) (handled []*message.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	failed := map[uint64]bool{}
	for _, msg := range b.queued {
		order := flow.From(msg.Context()).Order()
		if failed[order] || random.IntN(20) == 0 {
			failed[order] = true
			msg.Nack()
			continue
		}
		handled = append(handled, msg)
		msg.Ack()
	}
	b.queued = nil
	return handled
}

func TestAConsumerThatKeepsItsPromisesHandlesEachKeyOnceAndInOrder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const total, keys = 3000, 5
		cfg := Config{Concurrency: 32, Budget: NewBudget(1), MaxNackDelay: time.Millisecond}
		d := newDispatcher(t.Context(), cfg, func(int32, bool) {})
		var in intake
		var tasks []*task
		for i := range total {
			tasks = append(tasks, in.task(&kgo.Record{Offset: int64(i), Key: []byte{byte(i % keys)}, Value: []byte(strconv.Itoa(i))}))
		}
		d.assign([]int32{0})
		d.add(0, tasks, kgo.EpochOffset{Offset: total})

		var b batcher
		out, received := make(chan *message.Message), make(chan struct{}, 1)
		go func() {
			defer close(out)
			d.send(out)
		}()
		go func() {
			for msg := range out {
				b.receive(msg)
				select {
				case received <- struct{}{}:
				default:
				}
			}
		}()

		random := rand.New(rand.NewPCG(1, 2))
		var count [keys]int
		for done := 0; done < total; {
			<-received
			for _, msg := range b.run(random) {
				i, _ := strconv.Atoi(string(msg.Payload))
				require.Equal(t, count[i%keys], i/keys)
				count[i%keys]++
				done++
			}
		}
		d.shutDown(0)
		require.EqualValues(t, total, d.release(everyPartition, 0)[0].Offset)
		require.Zero(t, cfg.Budget.used.Load())
	})
}

// sendBacklog runs a dispatcher that has 100 keys in partition 0, and returns its messages.
func sendBacklog(t *testing.T, d *dispatcher) <-chan *message.Message {
	const total = 100
	var in intake
	var tasks []*task
	for i := range total {
		tasks = append(tasks, in.task(&kgo.Record{Offset: int64(i), Key: []byte{byte(i)}}))
	}
	d.assign([]int32{0})
	d.add(0, tasks, kgo.EpochOffset{Offset: total})
	out := make(chan *message.Message, total)
	go d.send(out)
	t.Cleanup(func() {
		d.shutDown(0)
		d.release(everyPartition, 0)
	})
	return out
}

func TestAFullPartitionIsPausedOnlyForOneThatWaitsForRecords(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var paused atomic.Bool
		d := newDispatcher(t.Context(), Config{Concurrency: 1, Budget: NewBudget(1)}, func(_ int32, on bool) { paused.Store(on) })
		sendBacklog(t, d)
		go d.awaitRoom(t.Context())
		time.Sleep(100 * maxPollDelay)
		require.False(t, paused.Load())

		d.assign([]int32{1})
		time.Sleep(2 * maxPollDelay)
		require.True(t, paused.Load())
	})
}

func TestAConcurrencyThatTheUserHasSetIsNotWidened(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		out := sendBacklog(t, newDispatcher(t.Context(), Config{Concurrency: 1, Budget: NewBudget(1)}, func(int32, bool) {}))
		flow.From((<-out).Context()).Widen(100)
		synctest.Wait()
		require.Empty(t, out)
	})
}
