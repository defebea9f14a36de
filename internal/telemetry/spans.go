package telemetry

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

// Tracer returns the global provider's tracer for Millrace.
func Tracer() trace.Tracer { return otel.Tracer(scope, schemaURL...) }

var schemaURL = []trace.TracerOption{trace.WithSchemaURL(semconv.SchemaURL)}

// MaxLinks is as many links as an SDK keeps for a span by default.
const MaxLinks = 128

// Operation is one of those in OpenTelemetry's conventions for messaging.
type Operation struct {
	name    string
	options []trace.SpanStartOption
}

// An event is created in the outbox, sent by the relay and processed by a handler.
var (
	Create  = operation(semconv.MessagingOperationTypeCreate, trace.SpanKindProducer)
	Send    = operation(semconv.MessagingOperationTypeSend, trace.SpanKindClient)
	Process = operation(semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer)
)

// The system is Millrace, which does not know what broker is behind a Watermill publisher.
func operation(kind attribute.KeyValue, spanKind trace.SpanKind) Operation {
	name := kind.Value.AsString()
	return Operation{name, []trace.SpanStartOption{
		trace.WithSpanKind(spanKind),
		trace.WithAttributes(kind, semconv.MessagingOperationName(name), semconv.MessagingSystemNameKey.String("millrace")),
	}}
}

// Start starts the span of an operation on count messages, linked to their origins.
// The topic is empty if they share none. That of a single message is also the parent,
// which keeps its trace whole; a batch belongs to no one message's trace.
func (op Operation) Start(ctx context.Context, tracer trace.Tracer, topic string, count int, links []trace.Link) (context.Context, trace.Span) {
	name, options := op.name, op.options
	if topic != "" {
		topic = Text(topic)
		name += " " + topic
	}
	if len(links) > 0 {
		options = append(options[:len(options):len(options)], trace.WithLinks(links...))
		if count == 1 {
			ctx = Continue(ctx, links[0].SpanContext)
		}
	}
	ctx, span := tracer.Start(ctx, name, options...)
	if span.IsRecording() {
		if topic != "" {
			span.SetAttributes(semconv.MessagingDestinationName(topic))
		}
		if count > 1 {
			span.SetAttributes(semconv.MessagingBatchMessageCount(count))
		}
	}
	return ctx, span
}

// End ends a span, as failed if there is an error.
func End(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		span.SetStatus(codes.Error, Text(err.Error()))
		span.SetAttributes(semconv.ErrorType(err))
	}
	span.End()
}

const maxText = 1000

// Text makes a value fit for a span. Bytes that are not UTF-8 would have an OTLP
// exporter drop the span's whole batch.
func Text(value string) string {
	return strings.ToValidUTF8(value[:min(len(value), maxText)], "\uFFFD")
}
