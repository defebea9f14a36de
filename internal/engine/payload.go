package engine

import (
	"bytes"

	"github.com/millrace-go/millrace/internal/store"
)

// A handler may change its payload, and neither the next attempt nor the inbox may see that.
// A subscriber that keeps its own copy spares the first attempt one: it gets the message's
// payload itself, and whatever follows goes back to the subscriber's.

// minSparedCopy is the size from which a copy costs more than asking the subscriber.
const minSparedCopy = 4 << 10

// payloadForAttempt returns a payload that the handler may change.
func (d *Delivery) payloadForAttempt() []byte {
	switch {
	case d.payloadGiven:
		return bytes.Clone(d.flow.Payload())
	case d.subscriberKeepsPayload():
		d.payloadGiven = true
		return d.msg.Payload
	}
	return bytes.Clone(d.msg.Payload)
}

// subscriberKeepsPayload reports whether the payload is large, and as the subscriber has it.
// Without an inbox, a middleware further out gets the failure and may use the message again.
func (d *Delivery) subscriberKeepsPayload() bool {
	payload, arrived := d.msg.Payload, d.content.Payload
	if len(payload) < minSparedCopy || d.sub == nil || d.flow == nil {
		return false
	}
	notReplaced := len(payload) == len(arrived) && &payload[0] == &arrived[0]
	return notReplaced && bytes.Equal(payload, d.flow.Payload())
}

// contentToStore returns the message as it arrived.
func (d *Delivery) contentToStore() store.Content {
	content := d.content
	if d.payloadGiven {
		content.Payload = d.flow.Payload()
	}
	return content
}
