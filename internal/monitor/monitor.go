// Package monitor serves /metrics, /livez and /readyz, for the command and for package service.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

const (
	// Variable holds the address to serve on.
	Variable = "MILLRACE_METRICS_LISTEN"
	// DefaultAddress has the port that OpenTelemetry's Prometheus exporters use.
	DefaultAddress = "127.0.0.1:9464"
)

// Address checks an address to listen on, and takes a port alone to mean loopback.
// The name is what the error calls the setting.
func Address(name, value string) (string, error) {
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		host, port = "127.0.0.1", value
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%s is %q, and must be a port, host:port, or :port for every interface", name, value)
	}
	return net.JoinHostPort(host, port), nil
}

// exporting makes it one step to look at the global meter provider and to set it.
var exporting sync.Mutex

// Export sends the process's OpenTelemetry metrics to /metrics, unless a meter provider has been set.
func Export(logger *slog.Logger) error {
	exporting.Lock()
	defer exporting.Unlock()
	if hasMeterProvider() {
		return nil
	}
	reader, err := exporter.New(exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return err
	}
	if isPlaceholder(otel.GetErrorHandler()) {
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("metrics are incomplete", "error", err) }))
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	return nil
}

func hasMeterProvider() bool { return !isPlaceholder(otel.GetMeterProvider()) }

// isPlaceholder recognises what OpenTelemetry returns for a global that has not been set.
// It has no call that says so.
func isPlaceholder(global any) bool {
	t := reflect.TypeOf(global)
	if t.Kind() != reflect.Pointer {
		return false
	}
	path := t.Elem().PkgPath()
	return path == "go.opentelemetry.io/otel/internal/global" || path == "go.opentelemetry.io/otel/internal/errorhandler"
}

// Readiness says whether the process can do its job, and in a few words why.
type Readiness func(context.Context) (ready bool, state string)

// Serve answers on the listener until stop is called.
func Serve(listener net.Listener, logger *slog.Logger, ready Readiness) (stop func()) {
	server := &http.Server{Handler: handler(ready), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics are no longer served", "error", err)
		}
	})
	logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return func() {
		_ = server.Close()
		serving.Wait()
	}
}

func handler(ready Readiness) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.DefaultGatherer, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	// Liveness asks nothing of the database or the broker: a restart would mend neither.
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ok, state := ready(r.Context())
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, state)
	})
	return mux
}
