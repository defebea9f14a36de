package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/testenv"
)

func ExampleAdmin_RegisterMetrics() {
	pool, drop := testenv.ExampleDB(oneEvent)
	defer drop()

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

	scrape := httptest.NewRecorder()
	http.DefaultServeMux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "millrace_outbox_pending{") {
			fmt.Println("pending:", strings.Fields(line)[1])
		}
	}
	// Output: pending: 1
}
