package demo

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// ownTopics reads the run's own topic wherever a service names one.
type ownTopics struct {
	message.Subscriber
	run sandbox.Address
}

func (s ownTopics) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return s.Subscriber.Subscribe(ctx, s.run.Name(topic))
}

// repeater writes to the run's own topics, and sends one event in five twice.
type repeater struct {
	*kafka.Publisher
	run sandbox.Address
}

func (p repeater) PublishBatch(ctx context.Context, records []outbox.Record) []error {
	batch := slices.Clone(records)
	for i := range records {
		if batch[i].Topic = p.run.Name(batch[i].Topic); rand.N(5) == 0 {
			batch = append(batch, batch[i])
		}
	}
	if errs := p.Publisher.PublishBatch(ctx, batch); errs != nil {
		return errs[:len(records)]
	}
	return nil
}
