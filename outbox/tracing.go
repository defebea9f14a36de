package outbox

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/telemetry"
)

var firstProvider, firstTracer = otel.GetTracerProvider(), telemetry.Tracer()

// tracer spares the writers of a program that sets no provider a lock that they would all share.
func tracer() trace.Tracer {
	if otel.GetTracerProvider() == firstProvider {
		return firstTracer
	}
	return telemetry.Tracer()
}

// traceAdd starts the span that the events' handlers will continue, and names it in
// their rows. An event that already names one keeps it.
func traceAdd(ctx context.Context, events []Event, rows []row) (context.Context, trace.Span) {
	untraced := func(e Event) bool { return e.Headers[telemetry.HeaderParent] == "" }
	if !slices.ContainsFunc(events, untraced) {
		return ctx, noop.Span{}
	}
	topic := sharedTopic(len(rows), func(i int) string { return rows[i].topic })
	ctx, span := telemetry.Create.Start(ctx, tracer(), topic, len(rows), nil)
	if len(rows) == 1 && span.IsRecording() {
		span.SetAttributes(semconv.MessagingMessageID(rows[0].id))
	}
	origin := telemetry.OriginOf(ctx)
	if origin.Parent == "" {
		return ctx, span
	}
	stamp := headers.Append(nil, telemetry.HeaderParent, origin.Parent)
	if origin.State != "" {
		stamp = headers.Append(stamp, telemetry.HeaderState, origin.State)
	}
	for i := range rows {
		// Turning tracing on must not take an event over a limit.
		r := &rows[i]
		fits := len(r.payload)+len(r.headers)+len(stamp) <= MaxEventBytes && len(events[i].Headers) <= maxHeaders-maxOwnHeaders
		if fits && untraced(events[i]) {
			r.headers = slices.Concat(r.headers, stamp)
		}
	}
	return ctx, span
}

// maxOwnHeaders counts those made of an event's fields, its cause and its trace.
const maxOwnHeaders = 7

// traceSend starts the span of a wave, unless no event of it is in a sampled trace.
func traceSend(ctx context.Context, records []Record) (context.Context, trace.Span) {
	var links []trace.Link
	var last []byte
	for i := 0; i < len(records) && len(links) < telemetry.MaxLinks; i++ {
		parent := headerOf(&records[i], telemetry.HeaderParent)
		if !sampled(parent) || string(parent) == string(last) {
			continue
		}
		last = parent
		origin := telemetry.Origin{Parent: string(parent), State: string(headerOf(&records[i], telemetry.HeaderState))}
		if span := origin.Span(); span.IsValid() {
			links = append(links, trace.Link{SpanContext: span})
		}
	}
	if len(links) == 0 {
		return ctx, noop.Span{}
	}
	topic := sharedTopic(len(records), func(i int) string { return records[i].Topic })
	return telemetry.Send.Start(ctx, tracer(), topic, len(records), links)
}

// sampled reads the lowest bit of a traceparent's flags, which spares parsing the
// many that are not sampled. Only flags up to 03 are valid.
func sampled(parent []byte) bool { return len(parent) > 0 && parent[len(parent)-1]&1 == 1 }

func sharedTopic(count int, topic func(int) string) string {
	for i := 1; i < count; i++ {
		if topic(i) != topic(0) {
			return ""
		}
	}
	return topic(0)
}

func headerOf(r *Record, name string) []byte {
	for i := range r.Headers {
		if r.Headers[i].Key == name {
			return r.Headers[i].Value
		}
	}
	return nil
}
