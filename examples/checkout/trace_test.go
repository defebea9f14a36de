package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace/examples/checkout/internal/demo"
)

// The services have no tracing code, and only a tracer provider is set.
func TestEachOrderIsOneTraceFromItsRequestToItsNotification(t *testing.T) {
	t.Parallel()
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))
	require.NoError(t, demo.Run(t.Context(), t.Output(), demo.Options{Listen: "127.0.0.1:0"}))

	spans := recorder.Ended()
	slices.SortStableFunc(spans, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	byID := map[trace.SpanID]sdktrace.ReadOnlySpan{}
	var orders []trace.TraceID
	for _, span := range spans {
		if byID[span.SpanContext().SpanID()] = span; span.Name() == "start checkout" {
			orders = append(orders, span.SpanContext().TraceID())
		}
	}
	fates := [][]string{
		{"do reserve.v1", "do charge.v1", "do confirm"},
		{"do reserve.v1"},
		{"do reserve.v1", "signaled", "undo release.v1"},
		{"do reserve.v1", "do charge.v1", "undo release.v1"},
		{"do reserve.v1", "do charge.v1", "timed out", "undo refund.v1", "undo release.v1"},
	}
	require.Len(t, orders, len(fates))

	for i, id := range orders {
		var story []string
		for _, span := range spans {
			if span.SpanContext().TraceID() != id {
				continue
			}
			if span.Name() != "POST /orders" {
				require.Contains(t, byID, span.Parent().SpanID(), "%s has no parent", span.Name())
			}
			story = append(story, span.Name())
			for _, event := range span.Events() {
				story = append(story, event.Name)
			}
		}
		want := slices.Concat(
			[]string{"POST /orders", "start checkout", "create inventory.commands", "process inventory.commands"}, fates[i],
			[]string{"end checkout", "create orders.events", "process orders.events"})
		rest := story
		for _, name := range want {
			at := slices.Index(rest, name)
			require.GreaterOrEqual(t, at, 0, "order %d has no %q in its place: %q", i+1, name, story)
			rest = rest[at+1:]
		}
	}
}
