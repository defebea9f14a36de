package saga

import (
	"context"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/cause"
)

type idKey struct{}

// withCall replaces the message's idempotency key with the step's, since a command
// that is sent again is a new event.
func withCall(ctx context.Context, id string, key uuid.UUID, undo bool) context.Context {
	if undo {
		key = uuid.NewSHA1(key, []byte(undoing))
	}
	return cause.WithKey(context.WithValue(ctx, idKey{}, id), key)
}

// ID returns the id of the saga that a participant's handler, a local step or OnEnd
// is running for, and "" anywhere else.
func ID(ctx context.Context) string {
	id, _ := ctx.Value(idKey{}).(string)
	return id
}
