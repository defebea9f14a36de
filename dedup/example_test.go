package dedup_test

import (
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/dedup"
)

func ExampleFromJSON() {
	id := dedup.FromJSON("meta", "id")
	fmt.Println(id(message.NewMessage("", []byte(`{"meta": {"id": 42}}`))))
	fmt.Println(id(message.NewMessage("", []byte(`{"meta": {}}`))))
	// Output:
	// 42 <nil>
	//  the message has no event id: the payload is not JSON with a string or a number at "meta.id"
}
