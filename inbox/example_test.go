package inbox_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
)

var (
	ctx    = context.Background()
	pool   *pgxpool.Pool
	router *message.Router
	apply  message.NoPublishHandlerFunc
)

func ExampleStore() {
	dead, err := inbox.NewStore(pool, "")
	if err != nil {
		log.Fatal(err)
	}
	letters, err := dead.List(ctx, inbox.Filter{Consumer: "payments"}, inbox.Page{})
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range letters {
		fmt.Printf("%d: key %q, %d waiting: %q\n", l.ID, l.Key, l.Waiting, l.Error)
	}
	retried, err := dead.Retry(ctx, inbox.Filter{Consumer: "payments", Error: "timeout"})
	fmt.Println(retried, err)
}

func ExamplePublisher() {
	cfg := inbox.Config{Consumer: "shop"}
	webhooks, err := inbox.NewPublisher(pool, cfg)
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /webhooks/{account}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil || r.Header.Get("Webhook-Id") == "" {
			http.Error(w, "send a Webhook-Id and a body of at most 1 MB", http.StatusBadRequest)
			return
		}
		msg := message.NewMessageWithContext(r.Context(), r.Header.Get("Webhook-Id"), body)
		msg.Metadata.Set(millrace.MetaKey, r.PathValue("account"))
		if err := webhooks.Publish("webhooks", msg); err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	})

	stored, err := inbox.NewSubscriber(pool, cfg)
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("apply", "webhooks", stored, apply)
}
