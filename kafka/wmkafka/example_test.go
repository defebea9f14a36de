package wmkafka_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka/wmkafka"
)

func Example() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	brokers := cluster.ListenAddrs()

	pub, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close()

	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Group: "notifications"})
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	msg := message.NewMessage("event-1", []byte("placed"))
	msg.Metadata.Set(millrace.MetaKey, "order-42")
	if err := pub.Publish("orders", msg); err != nil {
		log.Fatal(err)
	}

	messages, err := sub.Subscribe(context.Background(), "orders")
	if err != nil {
		log.Fatal(err)
	}
	received := <-messages
	fmt.Println(millrace.Key(received), received.Metadata.Get(millrace.MetaPosition))
	received.Ack()
	// Output: order-42 orders/0/0
}
