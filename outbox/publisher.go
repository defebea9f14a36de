package outbox

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Publisher returns a Watermill publisher that stores messages in tx, for code
// written against that interface, such as the cqrs buses. A message's UUID is
// the event id, and its key is the metadata millrace.MetaKey.
func (w Writer) Publisher(ctx context.Context, tx Tx) message.Publisher {
	return txPublisher(func(events []Event) error { return w.Add(ctx, tx, events...) })
}

type txPublisher func([]Event) error

func (add txPublisher) Publish(topic string, messages ...*message.Message) error {
	events := make([]Event, len(messages))
	for i, msg := range messages {
		events[i] = Event{ID: msg.UUID, Topic: topic, Payload: msg.Payload, Headers: msg.Metadata}
	}
	return add(events)
}

// Close does nothing: the transaction belongs to the caller.
func (txPublisher) Close() error { return nil }
