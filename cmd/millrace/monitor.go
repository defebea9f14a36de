package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/monitor"
)

// monitorFlag is where to serve metrics and health endpoints.
type monitorFlag struct{ envFlag }

func (f *monitorFlag) register(flags *pflag.FlagSet, byDefault string) {
	f.envFlag.register(flags, "metrics-listen", monitor.Variable,
		"serve /metrics, /livez and /readyz on this `address`, "+byDefault+" if not given")
}

// serve reports the process's metrics and the schema's gauges until stop is called.
// It does nothing without an address.
func (f *monitorFlag) serve(ctx context.Context, database *databaseFlag, schema string, logger *slog.Logger, ready monitor.Readiness) (stop func(), err error) {
	if f.value == "" {
		return func() {}, nil
	}
	address, err := monitor.Address("--metrics-listen", f.value)
	if err != nil {
		return nil, usageError{err}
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
	if err := monitor.Export(logger); err != nil {
		return nil, err
	}
	if _, err := tables.RegisterMetrics(); err != nil {
		return nil, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --metrics-listen", err)
	}
	stopServing := monitor.Serve(listener, logger, ready)
	return func() {
		stopServing()
		pool.Close()
	}, nil
}
