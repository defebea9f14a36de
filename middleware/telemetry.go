package middleware

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/telemetry"
)

// instruments record for each transaction, never for each message of a batch.
type instruments struct {
	consumer string
	tracer   trace.Tracer
	handlers *telemetry.Family

	handled, duplicates, failures, stored metric.Int64Counter
	duration                              metric.Float64Histogram
}

func newInstruments(ledger *claims.Ledger) *instruments {
	return &instruments{
		consumer: ledger.Consumer,
		tracer:   telemetry.Tracer(),
		handlers: telemetry.NewFamily("handler", attribute.String("schema", string(ledger.Schema)), attribute.String("consumer", ledger.Consumer)),

		handled:    telemetry.Counter("millrace.consumer.handled", "message", "Messages whose transaction committed"),
		duplicates: telemetry.Counter("millrace.consumer.duplicates", "message", "Repeats that were dropped"),
		failures:   telemetry.Counter("millrace.consumer.failures", "attempt", "Failed attempts at a message"),
		stored:     telemetry.Counter("millrace.consumer.stored", "message", "Messages put in the inbox, for failing or to wait their turn"),
		duration:   telemetry.Seconds("millrace.consumer.duration", "Time from calling a handler to its commit or failure, for a message or a batch"),
	}
}

func (m *instruments) count(counter metric.Int64Counter, d *delivery, n int) {
	if n > 0 {
		counter.Add(d.ctx, int64(n), m.handlers.Of(d.queue.Handler).Add...)
	}
}

func (m *instruments) claimed(group []*delivery) {
	var duplicates int
	for _, d := range group {
		if d.event.Verdict == claims.Duplicate {
			duplicates++
		}
	}
	m.count(m.duplicates, group[0], duplicates)
}

func (m *instruments) sidelined(aside []sidelined) {
	for _, s := range aside {
		if s.err != nil {
			m.count(m.failures, s.delivery, 1)
		}
	}
}

// run is a call of the user's code and the commit that follows.
type run struct {
	*instruments
	ctx     context.Context
	group   []*delivery
	span    trace.Span
	started time.Time
}

// start returns the context for the user's code.
func (m *instruments) start(ctx context.Context, group []*delivery) (context.Context, run) {
	var links []trace.Link
	for _, d := range group {
		d.span, d.origin = nil, telemetry.OriginIn(d.msg.Metadata).Span()
		if d.origin.IsValid() && (len(group) == 1 || d.origin.IsSampled()) && len(links) < telemetry.MaxLinks {
			links = append(links, trace.Link{SpanContext: d.origin})
		}
	}
	first := group[0]
	ctx, span := telemetry.Process.Start(ctx, m.tracer, message.SubscribeTopicFromCtx(first.ctx), len(group), links)
	if len(group) == 1 && span.SpanContext().IsValid() {
		first.span = span
	}
	if span.IsRecording() {
		span.SetAttributes(attribute.String("millrace.consumer", m.consumer), attribute.String("millrace.handler", first.queue.Handler))
		if len(group) == 1 {
			span.SetAttributes(semconv.MessagingMessageID(first.event.ID), attribute.Int("millrace.attempt", first.attempts+1))
			if id := first.msg.Metadata[millrace.MetaCorrelationID]; id != "" {
				span.SetAttributes(semconv.MessagingMessageConversationID(telemetry.Text(id)))
			}
		}
	}
	return ctx, run{m, ctx, group, span, time.Now()}
}

func (r run) end(err error) {
	telemetry.End(r.span, err)
	labels := r.handlers.Of(r.group[0].queue.Handler)
	r.duration.Record(r.ctx, time.Since(r.started).Seconds(), labels.Record...)
	if err == nil {
		r.handled.Add(r.ctx, int64(len(r.group)), labels.Add...)
	}
}

// tracing is where a delivery stands in its trace.
type tracing struct {
	origin trace.SpanContext
	// span is the attempt's. It is nil in a batch, whose span is in a trace of its own.
	span trace.Span
}

// traced returns the delivery's context, in the trace of its message.
func (d *delivery) traced() context.Context {
	if d.span != nil {
		return trace.ContextWithSpan(d.ctx, d.span)
	}
	return telemetry.Continue(d.ctx, d.origin)
}
