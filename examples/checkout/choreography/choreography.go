// Package choreography is the checkout flow without an orchestrator: each service
// reacts to an event by announcing another. It is here to be compared with the saga.
package choreography

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// Work is a service's part in an order. If it answers false it has changed nothing.
type Work func(ctx context.Context, tx pgx.Tx, orderID string) (ok bool, err error)

// Shop is the work of all the services. Each would add its own lines to its own router.
type Shop struct {
	Reserve, Charge, Confirm, Release, Cancel Work
	Events                                    outbox.Writer
}

// Register adds the handlers of the flow, which starts with an event on order.placed.
func (s Shop) Register(router *message.Router, once *middleware.Once, sub message.Subscriber) {
	on := func(topic string, work Work, yes, no string) {
		router.AddConsumerHandler(topic, topic, once.Subscriber(sub), once.Handle(
			func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				next := outbox.Event{Topic: yes, Key: millrace.Key(msg), Payload: msg.Payload}
				if ok, err := work(ctx, tx, next.Key); err != nil {
					return err
				} else if !ok {
					next.Topic = no
				}
				return s.Events.Add(ctx, tx, next)
			}))
	}
	on("order.placed", s.Reserve, "stock.reserved", "order.failed")
	on("stock.reserved", s.Charge, "card.charged", "card.declined")
	on("card.charged", s.Confirm, "order.confirmed", "")
	on("card.declined", s.Release, "order.failed", "")
	on("order.failed", s.Cancel, "order.canceled", "")
}
