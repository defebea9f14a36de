package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
)

func ExampleStore() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB()
	defer drop()
	failPayments(pool, "payment-1", "payment-2")

	dead, err := inbox.NewStore(pool, "")
	if err != nil {
		log.Fatal(err)
	}
	letters, err := dead.List(ctx, inbox.Filter{Consumer: "payments"}, inbox.Page{})
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range letters {
		fmt.Printf("%s: key %q, %d waiting: %s\n", l.EventID, l.Key, l.Waiting, l.Error)
	}
	retried, err := dead.Retry(ctx, inbox.Filter{Consumer: "payments", Error: "timeout"})
	fmt.Println(retried, err)
	// Output:
	// payment-1: key "account-7", 1 waiting: gateway timeout
	// 1 <nil>
}

func ExamplePublisher() {
	pool, drop := testenv.ExampleDB()
	defer drop()
	mux, router, applied := http.NewServeMux(), message.NewDefaultRouter(nil), make(chan string, 3)
	apply := func(msg *message.Message) error {
		applied <- msg.UUID
		return nil
	}

	cfg := inbox.Config{Consumer: "shop"}
	webhooks, err := inbox.NewPublisher(pool, cfg)
	if err != nil {
		log.Fatal(err)
	}
	mux.HandleFunc("POST /webhooks/{account}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil || r.Header.Get("Webhook-Id") == "" {
			http.Error(w, "send a Webhook-Id and a body of at most 1 MB", http.StatusBadRequest)
			return
		}
		account := r.PathValue("account")
		id := url.PathEscape(account) + "/" + r.Header.Get("Webhook-Id") // two accounts may use the same id
		msg := message.NewMessageWithContext(r.Context(), id, body)
		msg.Metadata.Set(millrace.MetaKey, account)
		if err := webhooks.Publish("webhooks", msg); err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	})

	stored, err := inbox.NewSubscriber(pool, cfg)
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("apply", "webhooks", stored, apply)
	defer start(router)()

	for _, id := range []string{"paid", "paid", "refunded"} {
		r := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/webhooks/account-7", strings.NewReader("{}"))
		r.Header.Set("Webhook-Id", id)
		mux.ServeHTTP(httptest.NewRecorder(), r)
	}
	fmt.Println(<-applied, <-applied)
	// Output: account-7/paid account-7/refunded
}

// failPayments sends payments of one account to a handler that gives up on them.
func failPayments(pool *pgxpool.Pool, ids ...string) {
	once, err := middleware.New(pool, middleware.Config{Consumer: "payments", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	router, broker := message.NewDefaultRouter(nil), gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	router.AddConsumerHandler("charge", "payments", once.Subscriber(broker), once.Handle(
		func(context.Context, pgx.Tx, *message.Message) error {
			return inbox.Permanent(errors.New("gateway timeout"))
		}))
	defer start(router)()
	for _, id := range ids {
		msg := message.NewMessage(id, nil)
		msg.Metadata.Set(millrace.MetaKey, "account-7")
		if err := broker.Publish("payments", msg); err != nil {
			log.Fatal(err)
		}
	}
}

func start(router *message.Router) (stop func()) {
	go func() {
		if err := router.Run(context.Background()); err != nil {
			log.Fatal(err)
		}
	}()
	<-router.Running()
	return func() { _ = router.Close() }
}
