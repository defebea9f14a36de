package engine

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/wire"
)

// instruments record a success for each transaction, never for each message of a batch.
type instruments struct {
	tracer   trace.Tracer
	handlers *telemetry.Family

	handled, duplicates, failures, stored metric.Int64Counter
	duration                              metric.Float64Histogram
}

func newInstruments(c *store.Consumer) *instruments {
	return &instruments{
		tracer:   telemetry.Tracer(),
		handlers: telemetry.NewFamily("handler", attribute.String("schema", string(c.Schema)), attribute.String("consumer", c.Name)),

		handled:    telemetry.Counter("millrace.consumer.handled", "message", "Messages whose transaction committed"),
		duplicates: telemetry.Counter("millrace.consumer.duplicates", "message", "Repeats that were dropped"),
		failures:   telemetry.Counter("millrace.consumer.failures", "attempt", "Failed attempts at a message"),
		stored:     telemetry.Counter("millrace.consumer.stored", "message", "Messages put in the inbox, for failing or to wait their turn"),
		duration:   telemetry.Seconds("millrace.consumer.duration", "Time from calling a handler to its commit or failure, for a message or a batch"),
	}
}

func (m *instruments) count(counter metric.Int64Counter, h *handler, n int) {
	if n > 0 {
		counter.Add(context.Background(), int64(n), m.handlers.Of(h.queue.Handler).Add...)
	}
}

// runSpan is a call of the user's code and the commit that follows.
type runSpan struct {
	ctx     context.Context
	run     *run
	span    trace.Span
	started time.Time
}

// start returns the context for the user's code.
func (m *instruments) start(ctx context.Context, r *run) (context.Context, runSpan) {
	first, alone := r.group[0], len(r.group) == 1
	var links []trace.Link
	for _, d := range r.group {
		origin := d.origin()
		if origin.IsValid() && (alone || origin.IsSampled()) && len(links) < telemetry.MaxLinks {
			links = append(links, trace.Link{SpanContext: origin})
		}
	}
	ctx, span := telemetry.Process.Start(ctx, m.tracer, message.SubscribeTopicFromCtx(first.ctx), len(r.group), links)
	if r.work.size == 1 && !span.SpanContext().IsValid() {
		ctx = telemetry.Continue(ctx, first.origin())
	}
	if span.IsRecording() {
		span.SetAttributes(attribute.String("millrace.consumer", r.handler.queue.Name), attribute.String("millrace.handler", r.handler.queue.Handler))
	}
	if span.IsRecording() && alone {
		span.SetAttributes(semconv.MessagingMessageID(first.lookup.ID), attribute.Int("millrace.attempt", first.history.attempts+1))
		if id := first.msg.Metadata[wire.MetaCorrelationID]; id != "" {
			span.SetAttributes(semconv.MessagingMessageConversationID(telemetry.Text(id)))
		}
	}
	return ctx, runSpan{ctx, r, span, time.Now()}
}

func (s runSpan) end(err error) {
	telemetry.End(s.span, err)
	m := s.run.handler.engine.meters
	labels := m.handlers.Of(s.run.handler.queue.Handler)
	m.duration.Record(s.ctx, time.Since(s.started).Seconds(), labels.Record...)
	if err == nil {
		m.handled.Add(s.ctx, int64(len(s.run.group)), labels.Add...)
	}
}

// origin returns the span in which the message's event was added.
func (d *Delivery) origin() trace.SpanContext { return telemetry.OriginIn(d.msg.Metadata).Span() }

// traced returns the values of a delivery that may share its run, in the trace of its own
// message. The span of a run that has several is in a trace apart.
func (r *run) traced(runCtx context.Context, d *Delivery) context.Context {
	values := context.WithoutCancel(d.ctx)
	if len(r.group) == 1 && trace.SpanContextFromContext(runCtx).IsValid() {
		return trace.ContextWithSpan(values, trace.SpanFromContext(runCtx))
	}
	return telemetry.Continue(values, d.origin())
}
