// Command fill runs the shop until its database has every kind of unfinished work,
// stops it, and prints a dump. See ../dump.sh, which builds it against the released commit.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/upgrade/shop"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	stack := must(devstack.Start(ctx, devstack.Config{Private: true}))
	defer stack.Close()
	pool := must(pgxpool.New(ctx, stack.DatabaseURL))
	defer pool.Close()
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	must(pool.Exec(ctx, shop.Tables))
	check(devstack.CreateTopics(ctx, stack.Brokers, 1, shop.Orders, shop.Invoices, shop.Commands, shop.Replies))

	f := filler{ctx, pool, must(shop.New(pool, slog.Default(), true))}
	f.fill(stack.Brokers)
	dump(ctx, stack.DatabaseURL)
}

type filler struct {
	ctx  context.Context
	pool *pgxpool.Pool
	shop *shop.Shop
}

func (f filler) fill(brokers []string) {
	publisher := must(kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}))
	defer publisher.Close()
	broker := &laggingBroker{Publisher: publisher, pool: f.pool}
	stopRelay := f.start(must(outbox.NewRelay(f.pool, broker, outbox.RelayConfig{})).Run)
	router := must(message.NewRouter(message.RouterConfig{}, nil))
	f.shop.Register(router, func(group string) message.Subscriber {
		return must(kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: group}))
	})
	stopRouter := f.start(router.Run)

	// This transaction commits after the relay has stopped, so its event is in a gap of the cursor.
	late := must(f.pool.Begin(f.ctx))
	check(outbox.Writer{}.Add(f.ctx, late, event(shop.Orders, "eve", "in a gap")))

	f.add(shop.Orders, "ann", "handled 1", "handled 2", "unread")
	f.add(shop.Orders, "bob", "dead letter", "behind the dead letter")
	f.add(shop.Orders, "cy", "retrying", "behind the retry")
	f.add(shop.Orders, "dee", "dead and discarded", "after the discarded")
	f.add(shop.Invoices, "invoice", "parked", "behind the parked")
	for _, id := range []string{"finished", "stuck", "command-stored", "command-on-topic", "reply-on-topic", "reply-in-outbox", "undo-on-topic"} {
		f.startSaga(f.shop.Order(), id)
	}
	f.startSaga(f.shop.RushOrder(), "overdue")

	f.await(`SELECT count(*) = 8 FROM millrace.inbox`)
	must(must(inbox.NewStore(f.pool, "")).Discard(f.ctx, inbox.Filter{Key: "dee"}))
	f.await(`SELECT count(*) = 6 FROM millrace.inbox`)
	f.await(`SELECT count(*) = 2 FROM millrace.outbox_parked`)
	f.await(`SELECT count(*) = 2 FROM millrace.sagas WHERE status IN ('completed', 'stuck')`)
	for broker.heldCount() < 5 {
		f.pause()
	}
	stopRelay()

	broker.deliver(f.ctx, "reply-in-outbox")
	f.await(`SELECT EXISTS (SELECT FROM millrace.outbox_pending WHERE key = 'reply-in-outbox')`)
	stopRouter()
	check(late.Commit(f.ctx))
	f.leavePending()
}

// leavePending adds what no relay and no consumer has seen.
func (f filler) leavePending() {
	f.startSaga(f.shop.Order(), "command-in-outbox")
	for _, key := range []string{"ann", "bob", "cy"} {
		f.add(shop.Orders, key, "pending")
	}
	f.add(shop.Invoices, "invoice", "pending")
	must(f.pool.Exec(f.ctx, `SELECT millrace.enqueue('orders', 'delayed', 'fay', deliver_at => now() + interval '1 hour')`))
	must(f.pool.Exec(f.ctx, `SELECT millrace.enqueue('orders', 'not yet due', 'fay', id => 'next month', deliver_at => now() + interval '30 days')`))

	webhooks := must(inbox.NewPublisher(f.pool, inbox.Config{Consumer: shop.Billing}))
	for _, id := range []string{"stored 1", "stored 2"} {
		msg := message.NewMessage(id, []byte(id))
		msg.Metadata[millrace.MetaKey] = "webhook"
		check(webhooks.Publish(shop.Webhooks, msg))
	}
	if response := f.shop.Post(f.ctx, "first", "tea"); response.Code != 201 {
		log.Panicf("the request got %d", response.Code)
	}
}

func event(topic, key, what string) outbox.Event {
	return outbox.Event{Topic: topic, Key: key, Payload: []byte(what)}
}

func (f filler) add(topic, key string, whats ...string) {
	for _, what := range whats {
		check(pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error { return outbox.Writer{}.Add(f.ctx, tx, event(topic, key, what)) }))
	}
}

func (f filler) startSaga(definition saga.Definition[shop.Order], id string) {
	check(pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
		_, err := definition.Start(f.ctx, f.shop.Sagas, tx, id, shop.Order{ID: id})
		return err
	}))
}

func (f filler) start(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	running.Go(func() { check(run(ctx)) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (f filler) await(condition string) {
	for holds := false; !holds; f.pause() {
		check(f.pool.QueryRow(f.ctx, condition).Scan(&holds))
	}
}

func (f filler) pause() {
	check(f.ctx.Err())
	time.Sleep(20 * time.Millisecond)
}

// dump leaves out comments, empty lines and psql's own commands. Bytes are written as text
// where they are text, so that the test can find the times in stored headers.
func dump(ctx context.Context, url string) {
	cmd := exec.CommandContext(ctx, "pg_dump", "--no-owner", "--no-privileges", "--inserts", url)
	cmd.Env = append(os.Environ(), "PGOPTIONS=-c bytea_output=escape", "PGTZ=UTC")
	cmd.Stderr = os.Stderr
	text := regexp.MustCompile(`(?m)^(--.*|\\.*|)\n`).ReplaceAll(must(cmd.Output()), nil)
	fmt.Printf("-- Made by dump.sh at %s. Do not edit.\n%s", time.Now().UTC().Format(time.RFC3339), text)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
