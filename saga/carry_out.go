package saga

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/pg"
)

// handleAlone carries out a command in a transaction of its own, which takes no connection
// until the handler uses it.
func (p *Participant) handleAlone(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message) (err error) {
	d := deliveryIn(ctx)
	d.beginRun()
	defer func() { d.endRun(err) }()
	defer recovered(&err)
	c, h, err := p.read(msgs[0])
	if err != nil {
		return err
	}
	l, held := p.leases.newLease(c, d.heldLease())
	if !held {
		d.setLease(*l)
		if err := p.leases.take(ctx, l); err != nil {
			return err
		}
		d.setLease(*l)
	}

	ctx = withCall(ctx, c.id, c.key, c.kind == undoing)
	step := l.found
	answer, err := step.respondIn(ctx, c, l.now(), h, func(action PastAction) ([]byte, error) {
		leased, stop := p.leases.keep(ctx, l)
		defer stop()
		result, err := h.call(leased, func() (any, error) { return tx.Lend(leased) }, c, action)
		if err != nil && errors.Is(context.Cause(leased), errLeaseLost) {
			return nil, errLeaseLost
		}
		if _, ok := rejected(err); ok {
			tx.Restart()
		}
		return result, err
	})
	if err != nil {
		return err
	}
	s := &session{tx: tx, schema: p.schema}
	s.queue(l.commit(p.schema, step))
	s.emit(ctx, c.replyEvent(answer))
	tx.OnCommitError = d.endRun
	return s.finish(ctx)
}

// handleBatch carries out commands in one transaction, which locks their steps' rows.
func (p *Participant) handleBatch(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message) (err error) {
	// A message that fails is in the end run alone, and only then is the failure known to be its own.
	if d := deliveryIn(msgs[0].Context()); len(msgs) == 1 {
		d.beginRun()
		defer func() { d.endRun(err) }()
		defer recovered(&err)
		tx.OnCommitError = d.endRun
	}
	commands, handlers := make([]*command, len(msgs)), make([]Handler, len(msgs))
	for i, msg := range msgs {
		if commands[i], handlers[i], err = p.read(msg); err != nil {
			return err
		}
	}
	s := &session{tx: tx, schema: p.schema}
	steps, dbTime, err := s.lockSteps(ctx, commands)
	if err != nil {
		return err
	}
	lockedAt := time.Now()
	err = s.work(&p.lastFailed, func() error {
		for i := range steps {
			steps[i].stepRecord = steps[i].found
		}
		for i, c := range commands {
			now := dbTime.Add(time.Since(lockedAt))
			if err := s.carryOut(msgs[i].Context(), c, handlers[i], &steps.find(c.key).stepRecord, now); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.saveSteps(steps)
	return s.finish(ctx)
}

func (s *session) carryOut(ctx context.Context, c *command, h Handler, step *stepRecord, now time.Time) error {
	ctx = withCall(ctx, c.id, c.key, c.kind == undoing)
	var fatal error
	answer, err := step.respondIn(ctx, c, now, h, func(action PastAction) (result []byte, failure error) {
		failure, fatal = s.guard(ctx, 0, func(tx any) (err error) {
			result, err = h.call(ctx, func() (any, error) { return tx, nil }, c, action)
			return err
		})
		return result, failure
	})
	if err := cmp.Or(fatal, err); err != nil {
		return err
	}
	s.emit(ctx, c.replyEvent(answer))
	return nil
}

// respondIn is respond within an attempt. An answer for which the user's function is not called
// says nothing of whether what that calls is up, and must not end an outage.
func (r *stepRecord) respondIn(ctx context.Context, c *command, now time.Time, h Handler, run func(PastAction) ([]byte, error)) (answer, error) {
	called := false
	a, err := r.respond(c, now, h.runTime.usual(), func(action PastAction) ([]byte, error) {
		called = true
		return run(action)
	})
	if !called {
		engine.AttemptIn(ctx).Ignore()
	}
	return a, err
}

// call runs the user's function, timed and in a span.
func (h Handler) call(ctx context.Context, lend lender, c *command, action PastAction) (result []byte, err error) {
	defer h.runTime.measure()()
	err = c.traceCommand(ctx, func(ctx context.Context) (err error) {
		result, err = h.run(ctx, lend, c, action)
		return err
	})
	return result, err
}
