package saga

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/retry"
)

// driver takes a saga through transitions until it has to wait. The orchestrator
// and the tests differ only in how they do the work in between.
type driver struct {
	plan  *plan
	state *state
	// now returns the saga's age. It is read for each transition, so that the time that
	// a local step takes does not come out of the next step's timeout.
	now    func() time.Duration
	policy retry.Policy
	// local runs work that needs the transaction, and returns its failure. The step that it
	// is for is the current one of at. Without local, the saga stops short of such work.
	local func(at *state, work func(ctx context.Context, tx any) error) (failure, fatal error)

	sent []*command
}

// receive applies what was asked of the saga while it was at rest, and then in.
func (d *driver) receive(in input) error {
	s := d.state
	hadPendingWork := s.hasPendingWork()
	reason, resumed, held := s.Abort, s.Resume, s.Held
	s.Abort, s.Resume, s.Held, s.Missing = "", false, nil, ""
	if reason != "" {
		d.apply(abort{reason})
	}
	if resumed {
		d.apply(resume{})
	}
	if s.SignalsSeen < len(s.Signals) {
		d.apply(signaled{})
	}
	for _, r := range held {
		if err := d.settle(); err != nil {
			return err
		}
		// A release that knows no reports holds one as an expired reply, and it must not
		// pass for a sign that the participant's clock is ahead.
		r.Retrying = r.Verdict == expired
		d.apply(r)
	}
	if err := d.settle(); err != nil {
		return err
	}
	// A wake that was sent to get pending work done has served its purpose.
	_, isWake := in.(wake)
	if !isWake || !hadPendingWork {
		d.apply(in)
	}
	return d.settle()
}

func (d *driver) apply(in input) {
	next, c := d.plan.transition(*d.state, in, d.now())
	*d.state = next
	if c != nil {
		d.sent = append(d.sent, c)
	}
}

// settle does the work that the saga is ready for, until there is none that it can do.
func (d *driver) settle() error {
	for {
		at := d.nextReady()
		if at == nil {
			return nil
		}
		var w worked
		var failure, fatal error
		work := func(ctx context.Context, tx any) (err error) {
			defer recovered(&err)
			w, err = d.plan.work(ctx, tx, at, d.now())
			return err
		}
		if d.plan.needsTx(at) {
			failure, fatal = d.local(at, work)
		} else {
			failure = work(context.Background(), nil)
		}
		if fatal != nil {
			return fatal
		}
		if failure != nil {
			w = worked{failure: d.policy.Judge(at.Failures+1, failure)}
		}
		w.step = at.Step
		d.apply(w)
	}
}

// nextReady returns a view of the state at a step whose work the driver can do now, or nil.
func (d *driver) nextReady() *state {
	if !d.state.Ready {
		return nil
	}
	for _, p := range d.state.current() {
		if !p.Ready {
			continue
		}
		at := d.state.view(p)
		if d.local != nil || !d.plan.needsTx(at) {
			return at
		}
	}
	return nil
}

var errChanged = inbox.Permanent(errors.New("since the saga got here, the step has lost its Undo or a command has become Local; " +
	"restore it, give the change a new Version, and resume"))

// work calls the user's function that s is ready for.
func (p *plan) work(ctx context.Context, tx any, s *state, now time.Duration) (w worked, err error) {
	switch a := p.action(s); {
	case p.changed(s):
		err = errChanged
	case s.Phase == ending && p.onEnd != nil:
		err = p.onEnd.run(withCall(ctx, s.ID, s.key(""), false), tx, s.Data, s.outcome())
	case s.Phase == ending, s.Phase == canceling:
	case s.Phase == checking:
		w.skip, err = p.steps[p.index(s.Step)].skips(s.Data)
	case s.Phase == keeping && a.apply != nil:
		w.data, err = a.apply(ctx, s.Data, s.Result)
	case s.Phase == keeping: // a deploy has changed Call to Send
	case a.local():
		w.data, err = a.run(withCall(ctx, s.ID, s.key(s.Step), s.Phase == undoing), tx, s.Data)
	case a.sleep != nil:
		w.sleep, err = a.sleep(s.Data, s.StartedAt.Add(now))
	case a.signal != "":
		if signal := s.latestSignal(a.signal); signal != nil {
			w.data, err = a.apply(ctx, s.Data, []byte(signal.Value))
		}
	default:
		w.payload, err = a.request(ctx, s.Data)
	}
	return w, err
}

// hold keeps an input for an orchestrator that has the saga's definition.
func (s *state) hold(in input, now time.Duration, missing string) {
	if s.Missing == "" {
		s.Missing = s.note(now, Held, missing).Detail
	}
	r, isReply := in.(reply)
	isRepeat := func(held reply) bool { return held.token == r.token && held.Verdict == r.Verdict }
	if isReply && !slices.ContainsFunc(s.Held, isRepeat) {
		s.Held = append(s.Held, r)
	}
}

const panicPrefix = "panic: "

func recovered(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%s%v\n%s", panicPrefix, p, debug.Stack())
	}
}
