//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// part is what a child process is told on its input.
type part struct {
	Name, Role    string
	DatabaseURL   string
	DependencyURL string
	Brokers       []string
	Mode          outbox.Mode
	Seed          uint64
	Rate          int
	Soak          bool
}

func runChild() error {
	var p part
	if err := json.NewDecoder(os.Stdin).Decode(&p); err != nil {
		return fmt.Errorf("read this process's part: %w", err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent, however that ends
		os.Exit(1)
	}()
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, p.DatabaseURL+"&pool_max_conns=12&application_name="+p.Name)
	if err != nil {
		return err
	}
	if p.Soak {
		go sampleProcess(ctx, pool, p.Name)
	}
	switch p.Role {
	case "writer":
		return p.write(ctx, pool)
	case "relay":
		return p.relay(ctx, pool)
	case "consumer":
		return p.consume(ctx, pool)
	case orchestrator:
		return p.orchestrate(ctx, pool)
	}
	return errors.New("unknown role " + p.Role)
}

func (p part) relay(ctx context.Context, pool *pgxpool.Pool) error {
	// Without compression, a proxy can find an event in a request.
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: p.Brokers, Compression: kafka.CompressionNone})
	if err != nil {
		return err
	}
	defer publisher.Close()
	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{Mode: p.Mode, Lease: lease, Retention: retention})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}
