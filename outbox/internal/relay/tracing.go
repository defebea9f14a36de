package relay

import (
	"context"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// traceSend starts the span of a wave, unless no event of it is in a sampled trace.
func traceSend(ctx context.Context, records []wire.Record) (context.Context, trace.Span) {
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
	topic := eventlog.SharedTopic(len(records), func(i int) string { return records[i].Topic })
	return telemetry.Send.Start(ctx, telemetry.Tracer(), topic, len(records), links)
}

// sampled reads the lowest bit of a traceparent's flags, which spares parsing the
// many that are not sampled. Only flags up to 03 are valid.
func sampled(parent []byte) bool { return len(parent) > 0 && parent[len(parent)-1]&1 == 1 }

func headerOf(r *wire.Record, name string) []byte {
	for i := range r.Headers {
		if r.Headers[i].Key == name {
			return r.Headers[i].Value
		}
	}
	return nil
}
