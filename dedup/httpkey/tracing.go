package httpkey

import (
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace/internal/telemetry"
)

// traceRequest continues the client's trace in a server span, unless something
// further out, such as otelhttp, has started one.
func traceRequest(r *http.Request) (_ *http.Request, end func(*response)) {
	ctx := r.Context()
	span, own := trace.SpanFromContext(ctx), false
	if !span.SpanContext().IsValid() {
		// The client chooses the method and the path, so only the pattern names the span.
		name, route := "HTTP", ""
		if slash := strings.IndexByte(r.Pattern, '/'); slash >= 0 {
			name, route = r.Pattern, r.Pattern[slash:]
		}
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(r.Header))
		ctx, span = telemetry.Tracer().Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer))
		if span.IsRecording() {
			span.SetAttributes(semconv.HTTPRequestMethodKey.String(r.Method), semconv.URLPath(telemetry.Text(r.URL.Path)))
			if route != "" {
				span.SetAttributes(semconv.HTTPRoute(route))
			}
		}
		r, own = r.WithContext(ctx), true
	}
	return r, func(res *response) {
		if own {
			defer span.End()
		}
		if res == nil || !span.IsRecording() {
			return
		}
		span.SetAttributes(semconv.HTTPResponseStatusCode(res.status), attribute.Bool("millrace.replayed", res.header.Get(ReplayedHeader) != ""))
		if res.status >= http.StatusInternalServerError {
			span.SetStatus(codes.Error, "")
		}
	}
}
