package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/monitor"
	"github.com/millrace-go/millrace/internal/pause"
)

const pingTimeout = 2 * time.Second

func listen(ctx context.Context, name, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, name)
	}
	return listener, nil
}

// serveRoutes serves until ctx ends, and then gives the requests in hand time to finish.
func (s *Of[T]) serveRoutes(ctx context.Context) (err error) {
	listener := s.cfg.Listener
	if listener == nil {
		listener, err = listen(ctx, listenName, s.cfg.Listen)
		if err != nil {
			return err
		}
	}
	requests, cutOff := pause.Grace(ctx, s.cfg.DrainTimeout)
	defer cutOff()
	server := &http.Server{
		Handler:           s.routes,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(s.cfg.Logger.Handler(), slog.LevelWarn),
	}
	defer server.Close()
	s.cfg.Logger.Info("serving routes", "url", "http://"+listener.Addr().String())
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return fmt.Errorf("serve the routes: %w", err)
	case <-ctx.Done():
	}
	if err := server.Shutdown(requests); errors.Is(err, context.Canceled) {
		s.cfg.Logger.Warn("service closed connections whose requests had not finished in time")
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the routes: %w", err)
	}
	return nil
}

// serveMetrics serves /metrics, /livez and /readyz until stop is called.
func (s *Of[T]) serveMetrics(ctx context.Context) (stop func(), err error) {
	if s.cfg.MetricsListen == Off {
		return func() {}, nil
	}
	if err := monitor.Export(s.cfg.Logger); err != nil {
		return nil, err
	}
	stopGauges, err := s.registerGauges()
	if err != nil {
		return nil, err
	}
	listener, err := s.listenForMetrics(ctx)
	if err != nil {
		stopGauges()
		return nil, err
	}
	stopServing := monitor.Serve(listener, s.cfg.Logger, s.readiness)
	return func() {
		stopServing()
		stopGauges()
	}, nil
}

func (s *Of[T]) listenForMetrics(ctx context.Context) (net.Listener, error) {
	if s.cfg.MetricsListen != "" {
		return listen(ctx, metricsListenName, s.cfg.MetricsListen)
	}
	listener, err := listen(ctx, metricsListenName, monitor.DefaultAddress)
	if err != nil {
		// Several services on a developer's machine cannot all have the default.
		return listen(ctx, metricsListenName, "127.0.0.1:0")
	}
	return listener, nil
}

// registerGauges reports what the tables show, such as the backlog. Package admin needs pgx.
func (s *Of[T]) registerGauges() (stop func(), err error) {
	if s.pool == nil {
		return func() {}, nil
	}
	tables, err := admin.New(s.pool, admin.Config{Schema: s.cfg.Schema})
	if err != nil {
		return nil, err
	}
	gauges, err := tables.RegisterMetrics()
	if err != nil {
		return nil, err
	}
	return func() { _ = gauges.Unregister() }, nil
}

// readiness asks nothing of Kafka: while it is down, requests succeed and their events wait in the outbox.
func (s *Of[T]) readiness(ctx context.Context) (ready bool, state string) {
	if s.stopping.Load() {
		return false, "stopping"
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if s.db.ping(ctx) != nil {
		return false, "no database"
	}
	return true, "ready"
}
