// Retries shows that a failing message holds back its own key and nothing else.
//
// Three accounts get five deposits each. Bob's account is frozen, so his first
// deposit fails until it is a dead letter and his others wait behind it, while
// Alice's and Carol's go through. Then the account is repaired, and his deposits
// catch up in order. The program checks all this, and fails if it is not so.
//
//	go run ./examples/retries
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/service"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout, deposit); err != nil {
		fmt.Fprintln(os.Stderr, "retries:", err)
		os.Exit(1)
	}
}

const tables = `
	CREATE TABLE accounts (name text PRIMARY KEY, frozen boolean NOT NULL, deposits text NOT NULL DEFAULT '');
	INSERT INTO accounts VALUES ('alice', false), ('bob', true), ('carol', false)`

// deposit knows nothing of retries. It returns an error, and the inbox does the rest.
func deposit(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	var frozen bool
	err := tx.QueryRow(ctx, `UPDATE accounts SET deposits = deposits || $2 WHERE name = $1 RETURNING frozen`,
		millrace.Key(msg), string(msg.Payload)).Scan(&frozen)
	if err == nil && frozen {
		return fmt.Errorf("the account of %s is frozen", millrace.Key(msg))
	}
	return err
}

func run(ctx context.Context, out io.Writer, handler func(context.Context, pgx.Tx, *message.Message) error) error {
	box, err := sandbox.Open(ctx, "retries", "deposits")
	if err != nil {
		return err
	}
	defer box.Close()
	fmt.Fprintf(out, "%s\n\n", box)
	if _, err := box.Pool.Exec(ctx, tables); err != nil {
		return err
	}

	svc, err := service.New(ctx, service.Config{
		Name:          box.Name("bank"),
		Schema:        box.Schema,
		Pool:          box.Pool,
		Kafka:         kafka.PublisherConfig{Brokers: box.Brokers},
		Consumer:      middleware.Config{Inbox: inbox.Policy{MaxAttempts: 3, MinBackoff: 100 * time.Millisecond}}, // the default tries for 20 minutes
		MetricsListen: service.Off,
		IgnoreSignals: true, // main has them, so that the sandbox is removed too
		Logger:        slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: brief})),
	})
	if err != nil {
		return err
	}
	svc.Handle("deposit", box.Name("deposits"), handler)

	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return svc.Run(ctx) })
	parts.Go(func() error {
		defer stop()
		return story{box, out}.tell(ctx)
	})
	return parts.Wait()
}

// brief shortens Millrace's log lines to what the story needs.
func brief(_ []string, a slog.Attr) slog.Attr {
	switch a.Key {
	case slog.TimeKey, "consumer", "handler", "topic":
		return slog.Attr{}
	}
	return a
}
