package cloudevents_test

import (
	"context"
	"fmt"
	"log"

	"github.com/millrace-go/millrace/codec/cloudevents"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

type Placed struct {
	Cents int64 `json:"cents"`
}

var placed = typed.Define[Placed]("com.shop.order.placed", 0).With(cloudevents.Codec{Source: "/shop/orders"})

func Example() {
	ctx := context.Background()
	event, err := placed.Encode(ctx, outbox.Event{
		Topic: "orders", Key: "o-1", Headers: map[string]string{"ce_subject": "o-1"},
	}, Placed{Cents: 150})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(event.Headers["ce_type"], event.Headers["ce_source"], event.ContentType, string(event.Payload))
	// Output: com.shop.order.placed /shop/orders application/json {"cents":150}
}
