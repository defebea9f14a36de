package saga

import (
	"context"

	"github.com/google/uuid"
)

type callKey struct{}

type call struct {
	id   string
	key  uuid.UUID
	undo bool
}

func withCall(ctx context.Context, id string, key uuid.UUID, undo bool) context.Context {
	return context.WithValue(ctx, callKey{}, call{id, key, undo})
}

// ID returns the id of the saga that a participant's handler, a local step or OnEnd
// is running for, and "" anywhere else.
func ID(ctx context.Context) string {
	c, _ := ctx.Value(callKey{}).(call)
	return c.id
}

// IdempotencyKey returns a UUID for outside services, such as a payment provider. It
// is the same for one step of one saga however often its command is sent or tried,
// which middleware.IdempotencyKey is not. The step's undo has a key of its own. It is
// "" wherever [ID] is.
func IdempotencyKey(ctx context.Context) string {
	switch c, ok := ctx.Value(callKey{}).(call); {
	case !ok:
		return ""
	case c.undo:
		return uuid.NewSHA1(c.key, []byte(undoing)).String()
	default:
		return c.key.String()
	}
}
