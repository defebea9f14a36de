package cloudevents_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec/cloudevents"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

func record(payload string, headers ...string) *message.Message {
	msg := message.NewMessage("", []byte(payload))
	if payload == "" {
		msg.Payload = nil
	}
	for i := 0; i < len(headers); i += 2 {
		msg.Metadata[headers[i]] = headers[i+1]
	}
	return msg
}

func binary(eventType, payload string) *message.Message {
	return record(payload, "ce_specversion", "1.0", "ce_source", "/p", "ce_id", "1", "ce_type", eventType)
}

const attributes = `"specversion": "1.0", "source": "/p", "id": "1", "type": "com.shop.order.placed"`

func structured(members string) *message.Message {
	return record("{"+members+"}", "content-type", "application/cloudevents+json; charset=UTF-8")
}

func keep[E any](_ context.Context, got *any, e E) error {
	*got = e
	return nil
}

func TestWhatBecomesOfAPartnersRecord(t *testing.T) {
	t.Parallel()
	handle, err := typed.Handler(typed.Config{IgnoreUnknown: true},
		typed.On(placed, keep), typed.On(typed.Define[struct{}]("ping", 0).With(cloudevents.Codec{}), keep))
	require.NoError(t, err)
	const data = `{"cents": 5}`
	for name, c := range map[string]struct {
		msg  *message.Message
		want any
		err  string
	}{
		"binary":            {msg: binary("com.shop.order.placed", data), want: Placed{5}},
		"headers of HTTP":   {msg: record(data, "Ce-Specversion", "1.0", "Ce-Type", "com.shop.order.placed"), want: Placed{5}},
		"structured":        {msg: structured(attributes + `, "data": ` + data), want: Placed{5}},
		"data first":        {msg: structured(`"data": ` + data + ", " + attributes), want: Placed{5}},
		"base64":            {msg: structured(attributes + `, "data_base64": "eyJjZW50cyI6NX0="`), want: Placed{5}},
		"text data":         {msg: structured(attributes + `, "datacontenttype": "text/plain", "data": "{\"cents\":5}"`), want: Placed{5}},
		"no content type":   {msg: record("\uFEFF\r\n{" + attributes + `, "data": ` + data + "}\r\n"), want: Placed{5}},
		"no data, as meant": {msg: binary("ping", ""), want: struct{}{}},
		"another type":      {msg: binary("other", data)},
		"tombstone":         {msg: record("")},
		"data is missing":   {msg: structured(attributes), err: "no data"},
		"data is null":      {msg: structured(attributes + `, "data": null`), err: "no data"},
		"data twice":        {msg: structured(attributes + `, "data": {}, "data_base64": "e30="`), err: "both"},
		"bad base64":        {msg: structured(attributes + `, "data_base64": "!"`), err: "data_base64"},
		"cut short":         {msg: structured(attributes + `, "data": {"cents": 5`), err: "not valid JSON"},
		"too deep":          {msg: structured(attributes + `, "data": ` + strings.Repeat("[", 400_000) + strings.Repeat("]", 400_000)), err: "not valid JSON"},
		"a batch":           {msg: record("[]", "content-type", "application/cloudevents-batch+json"), err: "read only as"},
		"an old version":    {msg: record(data, "ce_specversion", "0.3"), err: "only 1.0"},
		"no CloudEvent":     {msg: record(data), err: "unknown event type"},
		"only our header":   {msg: record(data, millrace.MetaType, "com.shop.order.placed"), err: "no CloudEvent"},
	} {
		var got any
		err := handle(t.Context(), &got, c.msg)
		require.Equal(t, c.want, got, name)
		if c.err == "" {
			require.NoError(t, err, name)
			continue
		}
		require.ErrorContains(t, err, c.err, name)
		require.True(t, inbox.IsPermanent(err), name)
	}
}

func TestAnEventIsKnownByItsSourceAndIDTogether(t *testing.T) {
	t.Parallel()
	id := func(msg *message.Message) string {
		id, err := cloudevents.ID(msg)
		require.NoError(t, err)
		return id
	}
	require.Equal(t, id(binary("a", "{}")), id(structured(attributes)), "the mode makes no difference")

	seen := map[string]bool{}
	for _, members := range []string{
		`"source": "a", "id": "1"`, `"source": "b", "id": "1"`, `"source": "a", "id": "b 1"`, `"source": "a b", "id": "1"`,
		`"source": "a", "id": "\ud800"`, `"source": "a", "id": "\ud801"`,
		`"source": "a", "id": 9007199254740992`, `"source": "a", "id": 9007199254740993`,
	} {
		next := id(structured(`"specversion": "1.0", ` + members))
		require.False(t, seen[next], members)
		seen[next] = true
	}
	for _, members := range []string{`"source": "a"`, `"id": "1"`, `"source": "a", "id": "null"`, `"source": "a", "id": {}`} {
		_, err := cloudevents.ID(structured(`"specversion": "1.0", ` + members))
		require.ErrorIs(t, err, dedup.ErrNoID, members)
	}
	require.Equal(t, "orders/0/7", id(record("", millrace.MetaPosition, "orders/0/7")), "a tombstone")
}

func TestWritingRefusesWhatAReaderWould(t *testing.T) {
	t.Parallel()
	for header, want := range map[string]string{"ce_Tenant": "lower-case", "ce_a-b": "lower-case", "ce_data": "not allowed", "ce_time": "RFC 3339"} {
		_, err := placed.Encode(t.Context(), outbox.Event{Headers: map[string]string{header: "x"}}, Placed{})
		require.ErrorContains(t, err, want)
	}
	_, err := placed.With(cloudevents.Codec{}).Event("orders", "", Placed{})
	require.ErrorContains(t, err, "Source")
}

func TestWritingKeepsTheEventsIDAndLeavesTheCallersHeaders(t *testing.T) {
	t.Parallel()
	headers := map[string]string{"ce_subject": "a \"b\"\n", "ce_id": "of the cause", "tenant": "t"}
	event, err := placed.With(cloudevents.Codec{Source: "/s", Structured: true}).Encode(t.Context(), outbox.Event{ID: "e-1", Headers: headers}, Placed{})
	require.NoError(t, err)
	require.Len(t, headers, 3)
	require.Equal(t, map[string]string{"tenant": "t"}, event.Headers)
	got, err := cloudevents.Attributes(record(string(event.Payload), "content-type", event.ContentType))
	require.NoError(t, err)
	require.Subset(t, got, map[string]string{"id": "e-1", "subject": "a \"b\"\n", "source": "/s"})
}
