package typed_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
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
	pool, drop := testenv.ExampleDB()
	defer drop()
	once, err := middleware.New(pool, middleware.Config{Consumer: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	router, sub := message.NewDefaultRouter(nil), gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)

	handle, err := typed.Handler(typed.Config{Ignore: []string{"order.viewed"}},
		typed.On(placed, charge),
	)
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("billing", "orders", once.Subscriber(sub), once.Handle(handle))

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		<-router.Running()
		if err := sub.Publish("orders", placedAs("1")); err != nil {
			log.Print(err)
		}
	}()
	if err := router.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: charging 1200 EUR for event-1
}

func placedAs(version string) *message.Message {
	msg := message.NewMessage("event-1", []byte(`{"order": "o-1", "euros": 12}`))
	msg.Metadata = message.Metadata{millrace.MetaType: "order.placed", millrace.MetaVersion: version}
	return msg
}

func ExampleHandler_unknownVersion() {
	handle, err := typed.Handler(typed.Config{}, typed.On(placed, charge))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(handle(context.Background(), nil, placedAs("3")))
	// Output:
	// typed: unknown event version: this "order.placed" has version 3, and the handler reads [1 2]; deploy one that reads it, then retry
}

func ExampleType_Event() {
	event, err := placed.Event("orders", "o-1", Placed{Order: "o-1", Cents: 1250, Currency: "EUR"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(event.Type, event.Version, string(event.Payload))
	// Output: order.placed 2 {"order":"o-1","cents":1250,"currency":"EUR"}
}
