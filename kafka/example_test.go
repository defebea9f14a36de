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

// One partition holds a1, a2 and b1. The second key does not wait for the first, and
// a2 waits until a1 has been acked.
func ExampleSubscriber() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close()
	for _, id := range []string{"a1", "a2", "b1"} {
		msg := message.NewMessage(id, nil)
		msg.Metadata.Set(millrace.MetaKey, id[:1])
		if err := pub.Publish("orders", msg); err != nil {
			log.Fatal(err)
		}
	}

	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: cluster.ListenAddrs(), Group: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()
	messages, err := sub.Subscribe(context.Background(), "orders")
	if err != nil {
		log.Fatal(err)
	}

	first, second := <-messages, <-messages
	fmt.Println("together:", min(first.UUID, second.UUID), max(first.UUID, second.UUID))
	first.Ack()
	second.Ack()
	last := <-messages
	fmt.Println("then:", last.UUID)
	last.Ack()
	// Output:
	// together: a1 b1
	// then: a2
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

// A platform keeps this token fresh in a file. An OAuth client, or a signer for
// Amazon MSK, fits in the same function.
func ExampleSASL_token() {
	auth := kafka.SASL{
		Mechanism: "OAUTHBEARER",
		Token: func(context.Context) (string, error) {
			token, err := os.ReadFile("/var/run/secrets/kafka/token")
			return string(token), err
		},
	}
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{"127.0.0.1:9093"}, TLS: &tls.Config{}, SASL: auth})
	if err != nil {
		log.Fatal(err)
	}
	defer pub.Close()
	fmt.Println("no token is read until the first connection")
	// Output: no token is read until the first connection
}
