// Package cause carries, in a context, what a handler is running for: the event,
// which the events it adds will name, and the idempotency key.
package cause

import "context"

// Cause is the event being handled.
type Cause struct {
	ID            string
	CorrelationID string
}

// ContextKey is the key under which a context holds its [Cause].
type ContextKey struct{}

// With returns a context that carries c.
func With(ctx context.Context, c Cause) context.Context {
	return context.WithValue(ctx, ContextKey{}, c)
}

// From returns the cause in ctx, or the zero Cause.
func From(ctx context.Context) Cause {
	c, _ := ctx.Value(ContextKey{}).(Cause)
	return c
}
