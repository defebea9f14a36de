package cause

import (
	"context"
	"fmt"
)

// IdempotencyContextKey is the key under which a context holds what [WithKey] was given.
type IdempotencyContextKey struct{}

// WithKey returns a context that carries an idempotency key. Most handlers never
// ask for theirs, so it is made into text only on demand.
func WithKey(ctx context.Context, key fmt.Stringer) context.Context {
	return context.WithValue(ctx, IdempotencyContextKey{}, key)
}

// Key returns the innermost idempotency key in ctx, or "".
func Key(ctx context.Context) string {
	if key, ok := ctx.Value(IdempotencyContextKey{}).(fmt.Stringer); ok {
		return key.String()
	}
	return ""
}
