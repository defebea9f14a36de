package main

import "context"

var (
	ourOnDefaultPool         = onDefaultPool(consume("consumer", ourConsumer, standard(10_000)))
	handWrittenOnDefaultPool = onDefaultPool(consume("hand-written claim", handWrittenConsumer, standard(10_000)))

	ourAway   = awayFromDatabase(consume("consumer", ourConsumer, standard(10_000)))
	stockAway = awayFromDatabase(consume("stock consumer", stockConsumer, standard(1_500)))
)

func init() {
	onePartition := func(s *shape) { s.partitions = 1 }
	noInbox := consume("consumer without the inbox", ourConsumerWithoutInbox, standard(16_000))
	register(group{name: "consumer", rank: 40, measures: []measure{
		{"default-pool", perSecond, ourOnDefaultPool, handWrittenOnDefaultPool, atLeast(1.1)},
		{"1ms-to-database", perSecond, ourAway, stockAway, atLeast(6)},
		{"outside-call", perSecond, onDefaultPool(outsideCalls()), nil, atLeast(400)},
		{"inbox-on", perSecond, ourDefaults, noInbox, atLeast(0.9)},
		// One more round trip would be 1.5x. The allowance is for the inbox's idle poll.
		{"inbox-round-trips", roundTrips, ourDefaults, noInbox, atMost(1.02)},
		{"pipelined-claim", perSecond, ourDefaults, consume("pipelined claim", pipelinedConsumer, standard(12_000)), target{}},
		{
			"1-partition", perSecond, consume("consumer, 1 partition", ourConsumer, standard(12_000).with(onePartition)),
			consume("stock consumer, 1 partition", stockConsumer, standard(3_000).with(onePartition)), atLeast(3),
		},
	}})
}

const consumeSettings = "Consuming: a claim and one UPDATE for each message, timed after the first tenth. " +
	"Each key's effects are then checked for count, sum and order."

// consume times a consumer that starts with its topics full.
func consume(name string, c consumer, shape shape) *side {
	return &side{name: name, settings: []string{consumeSettings, c.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, shape)
		if err != nil {
			return nil, err
		}
		if err := t.produce(ctx, w, 0); err != nil {
			return nil, err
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
