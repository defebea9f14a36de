package middleware

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pg"
)

// BatchConfig bounds the batches of one handler. The zero value is ready to use.
type BatchConfig struct {
	// Size is the most messages in a batch; 500 if zero.
	Size int
	// Workers is how many batches run at once; 4 if zero. Batches that change the
	// same rows can deadlock, so after a conflict they run one at a time for a minute.
	Workers int
}

// HandleBatch is [Consumer.Handle] for many messages in one transaction. fn gets
// those that are not repeats, with each key's in order. If it fails, the batch is
// rolled back and split until the offender is alone, so fn may see a message more
// than once. [Attempt] and [millrace.IdempotencyKey] take a message's own context. So must
// an event that is to carry on that message's trace, correlation id and causation id.
//
// Nothing waits for a batch to fill: it is what arrived while the last one ran. The
// subscriber must therefore have many messages in flight. Set the Concurrency of
// kafka.Subscriber to twice Size; it has one message of a key in flight at a time.
func (c *Consumer[T]) HandleBatch(cfg BatchConfig, fn func(ctx context.Context, tx T, msgs []*message.Message) error) message.NoPublishHandlerFunc {
	var b *batcher
	b = &batcher{
		core: c.core, size: cmp.Or(max(cfg.Size, 0), 500), workers: cmp.Or(max(cfg.Workers, 0), 4),
		work: func(ctx context.Context, lent any, claimed []*delivery) (_ []*pg.Statement, err error) {
			defer recovered(&err)
			msgs := make([]*message.Message, len(claimed))
			for i, d := range claimed {
				_, msgs[i] = d.begin(c.core, lent)
			}
			tx, _ := lent.(T)
			given := append([]*message.Message(nil), msgs...) // fn may sort or filter them
			if err = speakable(fn(ctx, tx, given)); pg.Conflict(err) {
				b.conflicted()
			}
			for _, msg := range msgs {
				err = cmp.Or(err, nacked(msg))
			}
			return nil, err
		},
	}
	return b.handle
}

// batcher gathers the messages that the router delivers side by side.
type batcher struct {
	core          *core
	work          work
	size, workers int

	mu      sync.Mutex
	waiting []waiter
	// running counts the workers, and taken the messages that they have.
	running, taken int
	// serialUntil is when batches may again run side by side.
	serialUntil time.Time
}

const serialFor = time.Minute

// mayJoin reports whether a worker should take a batch beside so many others. It
// waits for its share of the messages in flight, as a stream of tiny batches would
// cost more than it gains. The caller holds the lock.
func (b *batcher) mayJoin(others int) bool {
	if others == 0 || len(b.waiting) == 0 {
		return len(b.waiting) > 0
	}
	share := min(b.size, (b.taken+len(b.waiting))/b.workers)
	return others < b.workers && len(b.waiting) >= share && time.Now().After(b.serialUntil)
}

// conflicted makes the batches that follow take turns.
func (b *batcher) conflicted() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serialUntil = time.Now().Add(serialFor)
}

type waiter struct {
	*delivery
	done chan struct{}
}

func (b *batcher) handle(msg *message.Message) error {
	if a := attemptAt(msg); a != nil {
		return a.fail(errTwoConsumers)
	}
	d, err := b.core.receive(msg)
	if d == nil {
		return err
	}
	w := waiter{d, make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, w)
	if b.mayJoin(b.running) {
		b.running++
		go b.drain(b.take())
	}
	b.mu.Unlock()
	<-w.done
	return b.core.finish(d)
}

func (b *batcher) drain(batch []waiter) {
	for ; len(batch) > 0; batch = b.next(len(batch)) {
		var group []*delivery
		for _, w := range batch {
			if err := w.ctx.Err(); err != nil {
				skip([]*delivery{w.delivery}, err)
			} else {
				group = append(group, w.delivery)
			}
		}
		if len(group) > 0 {
			// Given valueless itself, pgx would start a goroutine for each statement.
			ctx, cancel := context.WithCancel(valueless{group[0].ctx})
			b.core.process(ctx, group, b.work)
			cancel()
		}
		for _, w := range batch {
			close(w.done)
		}
	}
}

// next returns a worker's next batch. If there is none, the worker is to stop.
func (b *batcher) next(finished int) []waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.taken -= finished; b.mayJoin(b.running - 1) {
		return b.take()
	}
	b.running--
	return nil
}

// take returns the waiting messages that can share a transaction with the oldest.
// The caller holds the lock.
func (b *batcher) take() []waiter {
	alone := func(w waiter) bool { return w.stored != nil && w.stored.Alone }
	first := b.waiting[0]
	ids := make(map[string]bool, min(b.size, len(b.waiting)))
	batch, rest := make([]waiter, 0, min(b.size, len(b.waiting))), b.waiting[:0]
	for _, w := range b.waiting {
		fits := len(batch) < b.size && w.queue == first.queue && !alone(w) && !alone(first) && !ids[w.event.ID]
		if fits || len(batch) == 0 {
			batch, ids[w.event.ID] = append(batch, w), true
		} else {
			rest = append(rest, w)
		}
	}
	clear(b.waiting[len(rest):])
	b.waiting, b.taken = rest, b.taken+len(batch)
	return batch
}

// valueless lends a batch the lifetime of its oldest message, but not that
// message's values, such as its tenant.
type valueless struct{ context.Context }

func (valueless) Value(any) any { return nil }
