package middleware

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

// work runs the user's code on claimed messages, and returns statements to be sent
// along with COMMIT.
type work func(ctx context.Context, tx any, claimed []*delivery) ([]*pg.Statement, error)

// single is the work of a handler that takes one message.
func (c *core) single(next message.HandlerFunc) work {
	call := func(msg *message.Message) (returned []*message.Message, err error) {
		defer recovered(&err)
		if returned, err = next(msg); err == nil {
			err = nacked(msg)
		}
		return returned, speakable(err)
	}
	return func(_ context.Context, tx any, claimed []*delivery) ([]*pg.Statement, error) {
		a, msg := claimed[0].begin(c, tx)
		ctx := msg.Context()
		returned, err := call(msg)
		if err = a.end(err); err != nil || len(returned) == 0 {
			return nil, err
		}
		topic := message.PublishTopicFromCtx(ctx)
		if topic == "" || slices.Contains(returned, nil) {
			return nil, inbox.Permanent(errors.New("middleware: the handler returned a nil message, or returned messages and has no publish topic"))
		}
		var last pg.Deferred
		err = outbox.Writer{Schema: string(c.Schema)}.Publisher(ctx, &last).Publish(topic, returned...)
		return last, err
	}
}

// A deadlock or a lost connection is not held against a message, until it has
// happened so often in a row that the message must be the cause.
const (
	maxConflicts = 50
	maxLosses    = 8
)

var (
	conflictBackoff = pause.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	outageBackoff   = pause.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
)

// process takes deliveries, whose ids differ and which are all for one handler, to
// their end: handled, found to be repeats, stored, or with an error for the router.
func (c *core) process(ctx context.Context, group []*delivery, work work) {
	var conflicts, losses, outages int
	var unanswered error // a COMMIT's, while the claim is asked what became of it
	for len(group) > 0 {
		t := c.try(ctx, group, work)
		group = t.open
		switch {
		case t.err == nil && t.aside == nil && !t.probation:
			c.fail(ctx, group, unanswered)
			return
		case t.aside != nil:
			c.setAside(ctx, t.aside)
		case t.probation:
			var release func()
			group, release = c.probation(ctx, group)
			defer release()
		case errors.Is(ctx.Err(), context.Canceled):
			skip(group, ctx.Err())
			return
		case !t.ran && pg.Conflict(t.err), t.ran && pg.Conflict(t.err) && conflicts < maxConflicts:
			conflicts++
			pause.For(ctx, conflictBackoff.After(conflicts))
		case !t.ran:
			if outages++; !c.waitOut(ctx, t.err, outages) {
				skip(group, fmt.Errorf("middleware: claim the event: %w", t.err))
				return
			}
		case (t.lost || pg.Unavailable(t.err)) && losses < maxLosses && !t.late:
			losses++
			pause.For(ctx, outageBackoff.After(losses))
		case len(group) > 1 && ctx.Err() == nil:
			// No savepoint for each message: that would halve the speed of every batch.
			c.process(ctx, group[:len(group)/2], work)
			c.process(ctx, group[len(group)/2:], work)
			return
		case t.committing && t.lost:
			// It may have committed, and a dead letter would say that it had no effect.
			work, unanswered = nil, t.err
		default:
			c.fail(ctx, group, t.err)
			return
		}
	}
}

// fail counts an attempt against each delivery, if there is any.
func (c *core) fail(ctx context.Context, group []*delivery, err error) {
	aside := make([]sidelined, len(group))
	for i, d := range group {
		aside[i] = sidelined{delivery: d, err: err, attempted: true}
	}
	c.setAside(ctx, aside)
}

func skip(group []*delivery, err error) {
	for _, d := range group {
		d.err, d.skipped = err, true
	}
}

// waitOut waits after an error of Millrace's own statements, and reports whether
// to try again. Returning the error at once would spin a subscriber that has no
// backoff, and fill a PoisonQueue with healthy messages.
func (c *core) waitOut(ctx context.Context, err error, failures int) bool {
	if ctx.Err() != nil {
		return false
	}
	state := pg.State(err)
	if pg.Closed(err) || state != "" && !pg.Unavailable(err) && !pg.Conflict(err) && !pg.TimedOut(err) {
		pause.For(ctx, outageBackoff.After(5))
		return false
	}
	if failures == 3 {
		c.Log.Warn("message is waiting for the database", "error", err)
	}
	return pause.For(ctx, outageBackoff.After(failures))
}

// outcome is what came of one transaction. If all of it is zero, the transaction
// has committed or every message was a repeat.
type outcome struct {
	// open are the deliveries still to be handled.
	open []*delivery
	// aside are those that must not run now, and probation says that the open
	// ones are to be noted first. Either way nothing has run.
	aside     []sidelined
	probation bool

	err error
	// ran: the error came after the claim, and committing: after the handler too. lost: the
	// connection is gone. late: the handler's time had run out, which also closes a connection.
	ran, committing, lost, late bool
}

// try runs one transaction. Without work it only finds which deliveries are still open.
func (c *core) try(ctx context.Context, group []*delivery, work work) (t outcome) {
	events := make([]*claims.Event, len(group))
	for i, d := range group {
		events[i] = &d.event
	}
	tx, err := c.handlers().Begin(ctx, c.opts, c.Claim(group[0].queue.Handler, events))
	if err != nil {
		return outcome{open: group, err: err}
	}
	defer func() { t.lost = tx.Close() }()

	c.meters.claimed(group)
	for _, d := range group {
		if d.event.Verdict == claims.Duplicate {
			continue
		}
		d.Vouched = d.Vouched || d.event.Verdict == claims.Fresh
		switch {
		case d.noID != nil:
			t.aside = append(t.aside, sidelined{delivery: d, err: d.noID})
		case !d.Vouched:
			t.aside = append(t.aside, sidelined{delivery: d, err: inbox.Permanent(claims.ErrTooOld)})
		case d.event.Held:
			t.aside = append(t.aside, sidelined{delivery: d})
		default:
			t.open = append(t.open, d)
			if d.live != nil && !d.cleared && d.live.wantsProbation(d) {
				t.probation = true
			}
		}
	}
	if t.aside != nil || t.probation || len(t.open) == 0 || work == nil {
		return t
	}

	ctx, stopTimeout := startTimeout(ctx, t.open)
	ctx, run := c.meters.start(ctx, t.open)
	last, err := work(ctx, tx.Lend(ctx), t.open)
	committing := err == nil
	if committing {
		err = tx.Commit(ctx, last...)
	}
	run.end(err)
	if late := stopTimeout(); err != nil {
		return outcome{open: t.open, err: err, ran: true, committing: committing, late: late || errors.Is(err, context.DeadlineExceeded)}
	}
	return outcome{}
}
