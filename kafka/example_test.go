package kafka_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func Example() {
	cluster := kfake.MustCluster(kfake.SeedTopics(3, "orders"))
	defer cluster.Close()
	brokers := cluster.ListenAddrs()

	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close()

	msg := message.NewMessage("event-1", []byte("placed"))
	msg.Metadata.Set(millrace.MetaKey, "order-42")
	if err := pub.Publish("orders", msg); err != nil {
		log.Fatal(err)
	}

	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	messages, err := sub.Subscribe(context.Background(), "orders")
	if err != nil {
		log.Fatal(err)
	}
	received := <-messages
	fmt.Println(received.UUID, millrace.Key(received), string(received.Payload))
	received.Ack()
	// Output: event-1 order-42 placed
}

func ExamplePublisher_Publish_refused() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close()

	err = pub.Publish("orders", message.NewMessage("event-1", make([]byte, 2<<20)))
	if errors.Is(err, outbox.ErrRefused) {
		fmt.Println("sending it again will not help")
	}
	// Output: sending it again will not help
}

func ExampleSASL() {
	cfg := kafka.PublisherConfig{
		Brokers: []string{os.Getenv("KAFKA_BROKERS")},
		TLS:     &tls.Config{},
		SASL:    kafka.SASL{Mechanism: "SCRAM-SHA-512", User: "orders", Password: os.Getenv("KAFKA_PASSWORD")},
	}
	fmt.Println(cfg.SASL)
	// Output: {Mechanism:SCRAM-SHA-512 User:orders Password:[hidden]}
}
