package middleware

import (
	"cmp"
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/engine"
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
// A batch is what arrived while the last ones ran. From kafka.Subscriber and from the inbox
// it can have several messages of one key. Other subscribers bound it by how many messages
// they have in flight.
func (c *Consumer[T]) HandleBatch(cfg BatchConfig, fn func(ctx context.Context, tx T, msgs []*message.Message) error) message.NoPublishHandlerFunc {
	size, workers := cmp.Or(max(cfg.Size, 0), 500), cmp.Or(max(cfg.Workers, 0), 4)
	work := engine.Batch(size, workers, func(ctx context.Context, lent any, msgs []*message.Message) error {
		tx, _ := lent.(T)
		// A batch's context has no message's values, but its events go to the service's schema too.
		return fn(cause.WithSchema(ctx, cause.Schema(msgs[0].Context())), tx, msgs)
	}).For(engine.CallerOf("", fn))
	return func(msg *message.Message) error {
		if a := engine.AttemptAt(msg); a != nil {
			return a.Fail(errTwoConsumers)
		}
		return c.engine.Handle(msg, work)
	}
}
