package outbox

import (
	"context"
	"slices"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// traceAdd starts the span that the events' handlers will continue, and names it in
// their rows. An event that already names one keeps it.
func traceAdd(ctx context.Context, events []Event, rows []row) (context.Context, trace.Span) {
	untraced := func(e Event) bool { return e.Headers[telemetry.HeaderParent] == "" }
	if !slices.ContainsFunc(events, untraced) {
		return ctx, noop.Span{}
	}
	topic := eventlog.SharedTopic(len(rows), func(i int) string { return rows[i].topic })
	ctx, span := telemetry.Create.Start(ctx, telemetry.Tracer(), topic, len(rows), nil)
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
		fits := r.size()+len(stamp) <= MaxEventBytes && len(events[i].Headers) <= maxHeaders-maxOwnHeaders
		if fits && untraced(events[i]) {
			r.headers = slices.Concat(r.headers, stamp)
		}
	}
	return ctx, span
}

// maxOwnHeaders counts those made of an event's fields, its cause and its trace.
const maxOwnHeaders = 7
