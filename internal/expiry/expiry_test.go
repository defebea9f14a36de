package expiry_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/millrace-go/millrace/internal/expiry"
)

func TestExpiredRecordsAreCountedFromZero(t *testing.T) {
	reader := metric.NewManualReader()
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))
	count := func() int64 {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		return collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints[0].Value
	}

	reporter := expiry.NewReporter(slog.New(slog.DiscardHandler), "billing", "orders")
	require.Zero(t, count())
	reporter.Report(0, 2, 5)
	require.EqualValues(t, 3, count())
}
