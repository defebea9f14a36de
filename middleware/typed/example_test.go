package typed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

type PlacedV1 struct {
	Order string `json:"order"`
	Euros int64  `json:"euros"`
}

type Placed struct {
	Order    string `json:"order"`
	Cents    int64  `json:"cents"`
	Currency string `json:"currency"`
}

var (
	placedV1 = typed.Define[PlacedV1]("order.placed", 1)
	placed   = typed.Upcast(placedV1, 2, func(old PlacedV1) (Placed, error) {
		return Placed{Order: old.Order, Cents: old.Euros * 100, Currency: "EUR"}, nil
	})
)

func charge(ctx context.Context, tx pgx.Tx, event Placed) error {
	fmt.Println("charging", event.Cents, event.Currency, "for", typed.Message(ctx).UUID)
	return nil
}

func Example() {
	handle, err := typed.Handler(typed.Config{}, typed.On(placed, charge))
	if err != nil {
		log.Fatal(err)
	}
	msg := message.NewMessage("event-1", []byte(`{"order": "o-1", "euros": 12}`))
	for _, version := range []string{"1", "3"} {
		msg.Metadata = message.Metadata{millrace.MetaType: "order.placed", millrace.MetaVersion: version}
		if err := handle(context.Background(), nil, msg); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// charging 1200 EUR for event-1
	// typed: unknown event version: this "order.placed" has version 3, and the handler reads [1 2]; deploy one that reads it, then retry
}

func ExampleHandler() {
	var (
		router *message.Router
		once   *middleware.Once
		sub    message.Subscriber
	)
	handle, err := typed.Handler(typed.Config{Ignore: []string{"order.viewed"}},
		typed.On(placed, charge),
	)
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("billing", "orders", once.Subscriber(sub), once.Handle(handle))
}

func ExampleType_Event() {
	place := func(ctx context.Context, tx pgx.Tx, events outbox.Writer) error {
		event, err := placed.Event("orders", "o-1", Placed{Order: "o-1", Cents: 1250, Currency: "EUR"})
		if err != nil {
			return err
		}
		return events.Add(ctx, tx, event)
	}
	_ = place
}
