package main

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
)

// bareSubscriber does the least that a subscriber of Kafka can. It makes a message of each
// record and keeps each key in order. It has no group, offsets, copies or redelivery.
type bareSubscriber struct {
	*workload
	client *kgo.Client
	// window is the most messages that are out, shared equally among the partitions.
	window int
}

func (s bareSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.client.AddConsumeTopics(topic)
	out := make(chan *message.Message)
	// keys has the Ack of each key's last message.
	keys := make([]<-chan struct{}, s.keys)
	var senders sync.WaitGroup
	queues := make([]chan []*kgo.Record, s.partitions)
	for i := range queues {
		queues[i] = make(chan []*kgo.Record, 1)
		senders.Go(func() { s.send(ctx, queues[i], keys, out) })
	}
	go func() {
		defer close(out)
		for ctx.Err() == nil {
			s.client.PollFetches(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
				if len(p.Records) > 0 {
					queues[p.Partition] <- p.Records
				}
			})
		}
		for _, queue := range queues {
			close(queue)
		}
		senders.Wait()
	}()
	return out, nil
}

// send sends one partition's records.
func (s bareSubscriber) send(ctx context.Context, queue <-chan []*kgo.Record, keys []<-chan struct{}, out chan<- *message.Message) {
	places := make([]<-chan struct{}, s.window/s.partitions)
	sent := 0
	for records := range queue {
		for _, r := range records {
			key, place := &keys[s.accounts[numberOf(r.Value)]], &places[sent%len(places)]
			if !awaitAck(ctx, *key) || !awaitAck(ctx, *place) {
				break
			}
			msg := bareMessage(ctx, r)
			*key, *place = msg.Acked(), msg.Acked()
			sent++
			out <- msg
		}
	}
}

// awaitAck reports false if ctx ends first. A nil channel needs no wait.
func awaitAck(ctx context.Context, acked <-chan struct{}) bool {
	if acked == nil {
		return true
	}
	select {
	case <-acked:
		return true
	case <-ctx.Done():
		return false
	}
}

func bareMessage(ctx context.Context, r *kgo.Record) *message.Message {
	msg := message.NewMessageWithContext(ctx, "", r.Value)
	for _, h := range r.Headers {
		if h.Key == millrace.HeaderID {
			msg.UUID = string(h.Value)
		} else {
			msg.Metadata[h.Key] = string(h.Value)
		}
	}
	return msg
}

func (bareSubscriber) Close() error { return nil }
