package registry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/millrace-go/millrace/codec/registry"
	"github.com/millrace-go/millrace/codec/registry/sravro"
	"github.com/millrace-go/millrace/middleware/typed"
)

type Placed struct {
	Order string `avro:"order" json:"order"`
	Cents int64  `avro:"cents" json:"cents"`
}

const placedSchema = `{"type": "record", "name": "Placed", "namespace": "shop", "fields": [
	{"name": "order", "type": "string"}, {"name": "cents", "type": "long", "default": 99}]}`

func Example() {
	ctx, fake := context.Background(), srfake.New()
	defer fake.Close()
	client, err := sr.NewClient(sr.URLs(fake.URL()))
	if err != nil {
		log.Fatal(err)
	}

	avro, err := sravro.New(client, registry.Config{Schema: placedSchema, Register: true})
	if err == nil {
		err = avro.Prepare(ctx, "orders")
	}
	if err != nil {
		log.Fatal(err)
	}
	placed := typed.Define[Placed]("shop.Placed", 0).With(avro)

	event, err := placed.Event("orders", "o-1", Placed{Order: "o-1", Cents: 150})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("% x\n", event.Payload)
	// Output: 00 00 00 00 01 06 6f 2d 31 ac 02
}
