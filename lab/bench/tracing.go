package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

const tracingSettings = "With tracing: OpenTelemetry's SDK samples every span, and exports them in batches to nowhere."

// withTracing runs a side with a real SDK, and fails unless it exported spans.
func withTracing(s *side) *side {
	return &side{name: s.name + " with tracing", settings: append(slices.Clone(s.settings), tracingSettings), run: func(ctx context.Context, t *trial) (figures, error) {
		var spans spanCounter
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(&spans))
		otel.SetTracerProvider(provider)
		defer otel.SetTracerProvider(noop.NewTracerProvider())
		got, err := s.run(ctx, t)
		if err = errors.Join(err, provider.Shutdown(ctx)); err == nil && spans.Load() == 0 {
			err = errors.New("no span was recorded")
		}
		return got, err
	}}
}

type spanCounter struct{ atomic.Int64 }

func (c *spanCounter) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	c.Add(int64(len(spans)))
	return nil
}

func (*spanCounter) Shutdown(context.Context) error { return nil }
