package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// The headers of W3C trace context.
const (
	HeaderParent = "traceparent"
	HeaderState  = "tracestate"
)

// Origin is the span that a message or a saga comes from, as W3C trace context. The
// global propagator is not asked, because it carries nothing until a program sets it.
type Origin struct {
	Parent string `json:"parent"`
	State  string `json:"state,omitempty"`
}

// OriginOf returns the span in ctx, or the zero Origin.
func OriginOf(ctx context.Context) Origin {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return Origin{}
	}
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	return OriginIn(headers)
}

// OriginIn returns what a message's headers name, or the zero Origin.
func OriginIn(headers map[string]string) Origin {
	if parent := headers[HeaderParent]; parent != "" {
		return Origin{parent, headers[HeaderState]}
	}
	return Origin{}
}

// Stamp puts the origin, unless it is zero, in a message's headers.
func (o Origin) Stamp(headers map[string]string) {
	if o.Parent != "" {
		headers[HeaderParent] = o.Parent
	}
	if o.State != "" {
		headers[HeaderState] = o.State
	}
}

// Span is not valid if the origin is zero or malformed.
func (o Origin) Span() trace.SpanContext {
	if o.Parent == "" {
		return trace.SpanContext{}
	}
	headers := propagation.MapCarrier{HeaderParent: o.Parent, HeaderState: o.State}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headers))
}

// Continue returns a context in the origin's trace. A span of that trace that ctx
// already has, as from another tracing middleware, is left in place.
func Continue(ctx context.Context, origin trace.SpanContext) context.Context {
	if !origin.IsValid() || trace.SpanContextFromContext(ctx).TraceID() == origin.TraceID() {
		return ctx
	}
	return trace.ContextWithRemoteSpanContext(ctx, origin)
}
