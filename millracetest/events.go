package millracetest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/outbox"
)

// Message returns the message that a handler gets for an event, with a new id unless
// the event has one. The event needs no topic.
func Message(event outbox.Event) *message.Message {
	msg := message.NewMessage(cmp.Or(event.ID, outbox.NewID()), event.Payload)
	maps.Copy(msg.Metadata, event.Headers)
	for name, value := range map[string]string{
		millrace.MetaKey:           event.Key,
		millrace.MetaTime:          time.Now().UTC().Format(millrace.TimeLayout),
		millrace.MetaType:          event.Type,
		millrace.MetaContentType:   event.ContentType,
		millrace.MetaAggregateType: event.AggregateType,
		millrace.MetaCorrelationID: event.CorrelationID,
	} {
		if value != "" {
			msg.Metadata[name] = value
		}
	}
	if event.Version != 0 {
		msg.Metadata[millrace.MetaVersion] = strconv.Itoa(event.Version)
	}
	return msg
}

// Add commits events to the outbox, in place of the service that produces them.
// They reach the broker by way of [Env.Serve] or [Env.StartRelay].
func (e *Env) Add(events ...outbox.Event) {
	e.t.Helper()
	ctx := e.t.Context()
	require.NoError(e.t, pgx.BeginFunc(ctx, e.Pool, func(tx pgx.Tx) error {
		return outbox.Writer{}.Add(ctx, tx, events...)
	}))
}

// Events returns the committed events of a topic, sent or not, in the order in which
// they were added. Delayed events that still wait come last, with DeliverAt set.
func (e *Env) Events(topic string) []outbox.Event {
	e.t.Helper()
	rows, _ := e.Pool.Query(context.Background(), `
		SELECT id, coalesce(key, ''), headers, payload, deliver_at FROM (
			SELECT topic, id, key, headers, payload, NULL AS deliver_at, seq FROM millrace.outbox
			UNION ALL SELECT topic, id, key, headers, payload, deliver_at, n FROM millrace.outbox_delayed
		) e WHERE topic = $1 ORDER BY deliver_at NULLS FIRST, seq`, topic)
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (outbox.Event, error) {
		event := outbox.Event{Topic: topic}
		var packed []byte
		var due *time.Time
		err := row.Scan(&event.ID, &event.Key, &packed, &event.Payload, &due)
		if due != nil {
			event.DeliverAt = *due
		}
		h := headers.Unpack(packed)
		event.Headers, event.Type, event.AggregateType, event.CorrelationID = h, h[millrace.MetaType], h[millrace.MetaAggregateType], h[millrace.MetaCorrelationID]
		event.ContentType = h[millrace.MetaContentType]
		event.Version, _ = strconv.Atoi(h[millrace.MetaVersion]) // zero if there is none
		return event, err
	})
	require.NoError(e.t, err)
	return events
}

// RequireEvents ends the test unless the topic's [Env.Events] are these and no others,
// in this order. Only the fields and headers that are set in want are compared.
// Payloads that are both JSON may differ in spacing and in the order of their keys.
// A Delay matches any event that still waits.
func (e *Env) RequireEvents(topic string, want ...outbox.Event) {
	e.t.Helper()
	got := e.Events(topic)
	if len(got) != len(want) {
		var list string
		for _, event := range got {
			list += fmt.Sprintf("\n  type %q, key %q, payload %.200q", event.Type, event.Key, event.Payload)
		}
		e.t.Fatalf("millracetest: topic %q has %d events and should have %d%s", topic, len(got), len(want), list)
	}
	for i := range want {
		require.Equal(e.t, fields(want[i], want[i]), fields(got[i], want[i]), "event %d of topic %q", i+1, topic)
	}
}

// fields returns, as text, the parts of event that are set in want.
func fields(event, want outbox.Event) map[string]string {
	picked := map[string]string{}
	pick := func(name string, set bool, value string) {
		if set {
			picked[name] = value
		}
	}
	pick("ID", want.ID != "", event.ID)
	pick("Topic", want.Topic != "", event.Topic)
	pick("Key", want.Key != "", event.Key)
	pick("Type", want.Type != "", event.Type)
	pick("Version", want.Version != 0, strconv.Itoa(event.Version))
	pick("ContentType", want.ContentType != "", event.ContentType)
	pick("AggregateType", want.AggregateType != "", event.AggregateType)
	pick("CorrelationID", want.CorrelationID != "", event.CorrelationID)
	pick("Payload", want.Payload != nil, canonical(event.Payload))
	pick("DeliverAt", !want.DeliverAt.IsZero(), event.DeliverAt.UTC().Truncate(time.Microsecond).String())
	pick("delayed", want.Delay > 0, strconv.FormatBool(event.Delay > 0 || !event.DeliverAt.IsZero()))
	for name := range want.Headers {
		value, has := event.Headers[name]
		pick("header "+name, has, value)
	}
	return picked
}

// canonical keeps numbers as they are written, since a float64 would take two large
// ids or amounts for the same.
func canonical(payload []byte) string {
	if payload == nil {
		return "(a tombstone)"
	}
	text := bom.Trim(payload)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if !json.Valid(text) || decoder.Decode(&value) != nil {
		return string(payload)
	}
	sorted, _ := json.Marshal(value) // it was just decoded
	return string(sorted)
}
