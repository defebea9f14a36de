package millrace

import (
	"context"

	"github.com/millrace-go/millrace/internal/cause"
)

// IdempotencyKey returns a UUID that identifies the work of the handler that was given ctx. What
// a handler does outside its transaction can be repeated, so pass this to a payment
// provider or any other service that drops repeats. It is the same
//
//   - in a message's handler, for every attempt of that handler at that event;
//   - in a saga's step, however often its command is sent or tried, and another in its undo;
//   - in an HTTP handler, whenever that caller uses that Idempotency-Key;
//
// and differs for any other work. It is "" outside a handler.
func IdempotencyKey(ctx context.Context) string { return cause.Key(ctx) }
