package middleware

import (
	"context"
	"time"
)

// A Timeout further out starts as a message arrives. Under a backlog most of it
// would go on waiting for a connection, and healthy messages would use up their
// attempts. So the deadline is lifted on arrival, and set anew for each attempt.

// liftDeadline leaves the delivery's context to end only with the subscriber's own.
func (d *delivery) liftDeadline(subscribers context.Context) {
	deadline, ok := d.ctx.Deadline()
	if !ok {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(d.ctx))
	stop := context.AfterFunc(subscribers, cancel)
	d.ctx, d.timeout, d.release = ctx, max(time.Until(deadline), 1), func() { stop(); cancel() }
}

// startTimeout gives an attempt and its messages the time of the first of them. The
// returned function takes that back, and reports whether the time had run out.
func startTimeout(ctx context.Context, group []*delivery) (context.Context, func() (late bool)) {
	if group[0].timeout == 0 {
		return ctx, func() bool { return ctx.Err() != nil }
	}
	deadline := time.Now().Add(group[0].timeout)
	timed, cancel := context.WithDeadline(ctx, deadline)
	undo := make([]func(), len(group))
	for i, d := range group {
		lifted := d.ctx
		ctx, cancel := context.WithDeadline(lifted, deadline)
		d.ctx, undo[i] = ctx, func() { cancel(); d.ctx = lifted }
	}
	return timed, func() bool {
		for _, undo := range undo {
			undo()
		}
		cancel()
		return !time.Now().Before(deadline)
	}
}
