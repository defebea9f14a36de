package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.opentelemetry.io/otel"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/pause"
)

func init() {
	cost := func(name string, s *side, metric string) measure {
		return measure{name, perSecond, withMetrics(s, metric), s, atLeast(0.95)}
	}
	const sent, handled = "millrace_relay_sent_total", "millrace_consumer_handled_total"
	relay, consumer := drain("relay", ourOutbox, standard(400_000)), ourDefaults
	register(group{name: "metrics", rank: 75, measures: []measure{
		cost("relay", relay, sent),
		cost("consumer", consumer, handled),
		cost("batch", ourBatches, handled),
		{"traced-relay", perSecond, withTracing(relay), relay, target{}},
		{"traced-consumer", perSecond, withTracing(consumer), consumer, target{}},
	}})
}

const metricsSettings = "With metrics: OpenTelemetry's SDK and its Prometheus exporter, scraped every second, table gauges included."

// withMetrics runs a side with a real SDK, and fails unless it recorded the metric.
func withMetrics(s *side, metric string) *side {
	return &side{name: s.name + " with metrics", settings: append(slices.Clone(s.settings), metricsSettings), run: func(ctx context.Context, t *trial) (figures, error) {
		registry, err := t.exportMetrics()
		if err != nil {
			return nil, err
		}
		t.background(ctx, func(ctx context.Context) (err error) {
			for err == nil && pause.For(ctx, time.Second) {
				_, err = registry.Gather()
			}
			return err
		})
		got, err := s.run(ctx, t)
		if err != nil {
			return nil, err
		}
		families, err := registry.Gather()
		if err == nil && !slices.ContainsFunc(families, func(f *dto.MetricFamily) bool { return f.GetName() == metric }) {
			err = fmt.Errorf("%s was not recorded", metric)
		}
		return got, err
	}}
}

// exportMetrics sets the global meter provider until the trial ends, with the
// gauges of the trial's tables.
func (t *trial) exportMetrics() (*prometheus.Registry, error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		return nil, err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	otel.SetMeterProvider(provider)
	t.cleanup(func() error {
		otel.SetMeterProvider(noop.NewMeterProvider())
		return provider.Shutdown(context.Background())
	})
	tables, err := admin.New(t.pool, admin.Config{Schema: t.name})
	if err == nil {
		_, err = tables.RegisterMetrics()
	}
	return registry, err
}
