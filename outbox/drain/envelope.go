package drain

import (
	"cmp"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/outbox"
)

// envelope is what forwarder.Publisher wraps a message in. Watermill does not
// export its own.
type envelope struct {
	DestinationTopic string            `json:"destination_topic"`
	UUID             string            `json:"uuid"`
	Payload          []byte            `json:"payload"`
	Metadata         map[string]string `json:"metadata"`
}

func (d *Drain) unwrap(row *message.Message) (event outbox.Event, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("drain: Key or Marshaler panicked: %v", p)
		}
	}()
	var e envelope
	if err := d.cfg.Marshaler.Unmarshal(row.Payload, &e); err != nil {
		return event, fmt.Errorf("drain: the row is not a forwarder's envelope: %w", err)
	}
	msg := message.NewMessage(e.UUID, e.Payload)
	if e.Metadata != nil {
		msg.Metadata = e.Metadata
	}
	key, err := d.cfg.Key(e.DestinationTopic, msg)
	if err != nil {
		return event, fmt.Errorf("drain: find the key of message %.80q: %w", e.UUID, err)
	}
	return outbox.Event{ID: cmp.Or(e.UUID, row.UUID), Topic: e.DestinationTopic, Key: key, Payload: e.Payload, Headers: msg.Metadata}, nil
}
