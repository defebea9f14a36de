package main

import (
	"context"
	"time"
)

func init() {
	six := standard(20_000)
	one := standard(8_000).with(func(s *shape) { s.partitions = 1 })
	ours, stock := consume("consumer", ourConsumer, six), consume("stock consumer", stockConsumer, six)
	noInbox := consume("consumer without the inbox", ourConsumerWithoutInbox, six)
	register(group{name: "consumer", rank: 40, measures: []measure{
		{"6-partitions", perSecond, ours, stock, atLeast(2)},
		{"inbox-on", perSecond, ours, noInbox, atLeast(0.9)},
		// One more round trip would be 1.5x. The allowance is for the inbox's idle poll.
		{"inbox-round-trips", roundTrips, ours, noInbox, atMost(1.02)},
		{"batch-loop", perSecond, consume("batch handler, a statement a message", batchConsumer((*accounts).handleEach), standard(50_000)), stock, atLeast(4)},
		{"batch-statement", perSecond, consume("batch handler, a statement a batch", batchConsumer((*accounts).handleAll), standard(150_000)), stock, atLeast(15)},
		{"1-partition", perSecond, consume("consumer, 1 partition", ourConsumer, one), consume("stock consumer, 1 partition", stockConsumer, one), atLeast(3)},
		{
			"1ms-to-database", perSecond, consumeFrom("consumer, 1 ms away", ourConsumer, standard(10_000), time.Millisecond),
			consumeFrom("stock consumer, 1 ms away", stockConsumer, standard(4_000), time.Millisecond), atLeast(3),
		},
	}})
}

const consumeSettings = "Consuming: a claim and one UPDATE for each message, timed after the first tenth. " +
	"Each key's effects are then checked for count, sum and order."

// consume times a consumer that starts with its topics full.
func consume(name string, c consumer, shape shape) *side { return consumeFrom(name, c, shape, 0) }

// consumeFrom puts a delay between the consumer and its database.
func consumeFrom(name string, c consumer, shape shape, delay time.Duration) *side {
	return &side{name: name, settings: []string{consumeSettings, c.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, shape)
		if err != nil {
			return nil, err
		}
		if err := t.produce(ctx, w, 0); err != nil {
			return nil, err
		}
		if delay > 0 {
			if t.pool, err = t.distantPool(ctx, delay); err != nil {
				return nil, err
			}
		}
		return c.time(ctx, t, w)
	}}
}

// time runs the consumer until the workload has had its effects.
func (c consumer) time(ctx context.Context, t *trial, w *workload) (figures, error) {
	a, err := t.accounts(ctx, w)
	if err != nil {
		return nil, err
	}
	if err := c.start(ctx, t, t.pool, a); err != nil {
		return nil, err
	}
	return a.wait(ctx, t)
}
