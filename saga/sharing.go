package saga

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/flow"
)

// handler returns the handler of the reply topic. Most replies only lead to the next
// command, which gives the user's code no transaction, so they are handled in batches.
// Any other message gets a transaction of its own, unless the user chose to share.
func (o *Orchestrator) handler() message.NoPublishHandlerFunc {
	batched := o.once.HandleBatch(o.cfg.Batch, func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
		return o.handle(ctx, tx, msgs, o.cfg.ShareTransactions)
	})
	if o.cfg.ShareTransactions {
		return batched
	}
	alone := o.once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		return o.handle(ctx, tx, []*message.Message{msg}, true)
	})
	return func(msg *message.Message) error {
		if delivery := flow.From(msg.Context()); delivery != nil {
			msg.SetContext(context.WithValue(msg.Context(), flow.ContextKey{}, oneAtATime{delivery}))
		}
		if o.mayRunLocal(msg) {
			return alone(msg)
		}
		return batched(msg)
	}
}

// oneAtATime keeps the subscriber from sending a saga's next message before this one is
// settled. A wake that is handled alone could otherwise overtake a reply that waits for a batch.
type oneAtATime struct{ flow.Delivery }

func (oneAtATime) Next() {}

// mayRunLocal predicts, without reading the saga, whether a message leads to a local
// step or OnEnd. A wrong "no", as when an abort is pending, costs the saga a wake.
// It must say yes to every wake, or that saga would never get its own transaction.
func (o *Orchestrator) mayRunLocal(msg *message.Message) bool {
	to, in, err := parseInput(msg)
	r, isReply := in.(reply)
	if err != nil || !isReply || r.Kind != doing || r.Verdict != accepted {
		return true
	}
	for key, p := range o.plans {
		if key.name == to.name && p.localFollows(r.Step) {
			return true
		}
	}
	return false
}

// localFollows reports whether a local step or OnEnd comes straight after the step.
func (p *plan) localFollows(step string) bool {
	switch i := p.index(step); {
	case i < 0:
		return false
	case i == len(p.steps)-1:
		return p.onEnd != nil
	default:
		return p.steps[i+1].do.local()
	}
}
