package saga

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pg"
)

// handler returns the handler of the reply topic. Most replies only lead to the next
// command, which gives the user's code no transaction, so they are handled in batches.
// Any other message gets a transaction of its own, unless the user chose to share.
func (o *Orchestrator) handler() message.NoPublishHandlerFunc {
	batched := o.once.batched(o.cfg.Batch, func(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message) error {
		return o.handle(ctx, tx, msgs, o.cfg.ShareTransactions)
	})
	if o.cfg.ShareTransactions {
		return batched
	}
	alone := o.once.alone(func(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message) error {
		return o.handle(ctx, tx, msgs, true)
	})
	return func(msg *message.Message) error {
		if o.mayRunLocal(msg) {
			return alone(msg)
		}
		return batched(msg)
	}
}

// mayRunLocal predicts, without reading the saga, whether a message leads to a local
// step or OnEnd. A wrong "no", as when an abort is pending, costs the saga a wake.
// It must say yes to every wake, or that saga would never get its own transaction.
func (o *Orchestrator) mayRunLocal(msg *message.Message) bool {
	to, in, err := parseInput(msg)
	r, isReply := in.(reply)
	switch {
	case err == nil && r.Retrying:
		return false
	case err != nil || !isReply || r.Kind != doing || r.Verdict != accepted:
		return true
	}
	for key, p := range o.plans {
		if key.name == to.name && p.localFollows(r.Step) {
			return true
		}
	}
	return false
}

// localFollows reports whether a local step or OnEnd may come after the step with no
// command between. A step may be skipped, and a signal or a time may have come already.
func (p *plan) localFollows(step string) bool {
	i := p.index(step)
	if i < 0 {
		return false
	}
	for p.steps[i].parallel {
		i--
	}
	for i = p.steps[i].next; i < len(p.steps); i = p.steps[i].next {
		sends := false
		for _, s := range p.steps[i:p.steps[i].next] {
			if s.do != nil && s.do.local() {
				return true
			}
			sends = sends || s.do != nil && s.do.remote() && s.condition == nil
		}
		if sends && p.steps[i].condition == nil {
			return false
		}
	}
	return p.onEnd != nil
}
