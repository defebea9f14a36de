package saga

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox"
)

func startSpan(ctx context.Context, verb, object, saga, id string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	ctx, span := telemetry.Tracer().Start(ctx, verb+" "+object, options...)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("millrace.saga.name", telemetry.Text(saga)), attribute.String("millrace.saga.id", telemetry.Text(id)))
	}
	return ctx, span
}

// traceAdvance returns a context in the saga's own trace and correlation. The message
// at hand may have neither: it may be a deadline's, or a reply from another language.
func (r *record) traceAdvance(ctx context.Context) (_ context.Context, end func(error)) {
	from := cause.From(ctx)
	from.CorrelationID = cmp.Or(r.Correlation, r.ID)
	ctx = cause.With(ctx, from)

	var options []trace.SpanStartOption
	message, origin := trace.SpanContextFromContext(ctx), r.Trace.Span()
	if message.IsValid() && origin.IsValid() && message.TraceID() != origin.TraceID() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: message}))
	}
	ctx, span := startSpan(telemetry.Continue(ctx, origin), "advance", r.name, r.name, r.ID, options...)
	before := len(r.History)
	return ctx, func(err error) {
		if span.IsRecording() {
			for _, e := range r.History[before:] {
				span.AddEvent(string(e.Kind), trace.WithAttributes(attribute.String("millrace.saga.step", e.Step)))
			}
			span.SetAttributes(attribute.String("millrace.saga.status", string(r.status())))
			if r.Stuck {
				span.SetStatus(codes.Error, telemetry.Text(r.Problem))
			}
		}
		if errors.Is(err, errRerun) {
			err = nil // the next pass has a span of its own
		}
		telemetry.End(span, err)
	}
}

// traceLocal runs a local step, its undo or OnEnd in a span.
func (r *record) traceLocal(ctx context.Context, at progress, work func(context.Context) error) error {
	object := at.Step
	if at.Phase == ending {
		object = r.name
	}
	ctx, span := startSpan(ctx, string(at.Phase), object, r.name, r.ID)
	err := work(ctx)
	endStep(span, err)
	return err
}

// traceCommand runs a participant's handler in a span.
func (c *command) traceCommand(ctx context.Context, work func(context.Context) error) error {
	ctx, span := startSpan(ctx, string(c.kind), c.name, c.saga, c.id)
	err := errPanicked
	defer func() { endStep(span, err) }()
	err = work(ctx)
	return err
}

var errPanicked = errors.New("the handler panicked")

// endStep takes a rejection for an answer, not for a failure.
func endStep(span trace.Span, err error) {
	if _, ok := rejected(err); ok {
		span.SetAttributes(attribute.Bool("millrace.saga.rejected", true))
		err = nil
	}
	telemetry.End(span, err)
}

// traceEvent gives an event its place in the trace of ctx, since it is to share a
// statement with those of other traces.
func traceEvent(ctx context.Context, e outbox.Event) {
	ctx, span := telemetry.Create.Start(ctx, telemetry.Tracer(), e.Topic, 1, nil)
	telemetry.OriginOf(ctx).Stamp(e.Headers)
	span.End()
}
