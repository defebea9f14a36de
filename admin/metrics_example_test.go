package admin_test

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/millrace-go/millrace/admin"
)

func ExampleAdmin_RegisterMetrics() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	reader, err := prometheus.New()
	if err != nil {
		log.Fatal(err)
	}
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))
	http.Handle("GET /metrics", promhttp.Handler())

	tables, err := admin.New(pool, admin.Config{})
	if err != nil {
		log.Fatal(err)
	}
	gauges, err := tables.RegisterMetrics()
	if err != nil {
		log.Fatal(err)
	}
	defer gauges.Unregister() //nolint:errcheck // the program is ending
}
