package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/millrace-go/millrace/admin"
)

// monitorFlag is where to serve metrics and health endpoints.
type monitorFlag struct{ envFlag }

func (f *monitorFlag) register(flags *pflag.FlagSet, byDefault string) {
	f.envFlag.register(flags, "metrics-listen", "MILLRACE_METRICS_LISTEN",
		"serve /metrics, /livez and /readyz on this `address`, "+byDefault+" if not given")
}

// address takes a port alone to mean loopback.
func (f *monitorFlag) address() (string, error) {
	host, port, err := net.SplitHostPort(f.value)
	if err != nil {
		host, port = "127.0.0.1", f.value
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", usagef("--metrics-listen is %q, and must be a port, host:port, or :port for every interface", f.value)
	}
	return net.JoinHostPort(host, port), nil
}

// readiness says whether the process can do its job, and in a few words why.
type readiness func() (ready bool, state string)

// serve reports the process's metrics and the schema's gauges until stop is called.
// It does nothing without an address.
func (f *monitorFlag) serve(ctx context.Context, database *databaseFlag, schema string, logger *slog.Logger, ready readiness) (stop func(), err error) {
	if f.value == "" {
		return func() {}, nil
	}
	address, err := f.address()
	if err != nil {
		return nil, err
	}
	// A pool of its own, so that a scrape never takes a connection from the relay.
	pool, err := database.pool(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			pool.Close()
		}
	}()
	tables, err := admin.New(pool, admin.Config{Schema: schema})
	if err != nil {
		return nil, err
	}
	reader, err := exporter.New(exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("metrics are incomplete", "error", err) }))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	if _, err := tables.RegisterMetrics(); err != nil {
		return nil, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --metrics-listen", err)
	}
	server := &http.Server{Handler: monitorHandler(ready), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("metrics are no longer served", "error", err)
		}
	}()
	logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return func() {
		_ = server.Close()
		pool.Close()
	}, nil
}

func monitorHandler(ready readiness) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.DefaultGatherer, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	// Liveness asks nothing of the database or the broker: a restart would mend neither.
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		ok, state := ready()
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, state)
	})
	return mux
}
