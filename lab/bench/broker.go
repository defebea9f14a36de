package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
)

// startBroker does nothing if the trial has a broker.
func (t *trial) startBroker() error {
	if t.brokers == nil && t.stack.apache != nil {
		t.brokers = t.stack.apache.Brokers
	}
	if t.brokers != nil {
		return nil
	}
	return t.startFakeBroker()
}

// startFakeBroker gives kfake files, as Kafka has: in memory, its growing log would
// take a third of a relay's time, and unevenly.
func (t *trial) startFakeBroker(opts ...kfake.Opt) error {
	dir := filepath.Join(t.stack.dir, t.name)
	t.cleanup(func() error { return os.RemoveAll(dir) })
	fake, err := devstack.StartFakeKafka(append(opts, kfake.DataDir(dir))...)
	if err != nil {
		return err
	}
	t.brokers = fake.Brokers
	t.cleanup(func() error {
		fake.Close()
		return nil
	})
	return nil
}

func (t *trial) createTopics(ctx context.Context, partitions int, topics []string) error {
	if err := t.startBroker(); err != nil {
		return err
	}
	// Two workloads of a trial share its topics.
	topics = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return slices.Contains(t.topics, topic) })
	if len(topics) == 0 {
		return nil
	}
	t.topics = append(t.topics, topics...)
	if t.stack.apache != nil {
		client, err := t.client()
		if err != nil {
			return err
		}
		t.cleanup(func() error {
			deleted, err := kadm.NewClient(client).DeleteTopics(context.WithoutCancel(ctx), topics...)
			return errors.Join(err, deleted.Error())
		})
	}
	return devstack.CreateTopics(ctx, t.brokers, partitions, topics...)
}

func (t *trial) client() (*kgo.Client, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.DisableClientMetrics(), kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error {
		client.Close()
		return nil
	})
	return client, nil
}

// produce puts the workload on its topics from the given event on, as the relay would.
func (t *trial) produce(ctx context.Context, w *workload, from int) error {
	client, err := t.client()
	if err != nil {
		return err
	}
	return w.chunks(from, w.events, func(events []event) error {
		now := []byte(time.Now().UTC().Format(millrace.TimeLayout))
		records := make([]*kgo.Record, len(events))
		for i, e := range events {
			r := &kgo.Record{Topic: e.topic, Value: e.payload, Headers: []kgo.RecordHeader{
				{Key: millrace.HeaderID, Value: []byte(e.id)}, {Key: millrace.MetaTime, Value: now},
			}}
			if e.key != "" {
				r.Key = []byte(e.key)
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: millrace.MetaKey, Value: r.Key})
			}
			for name, value := range e.headers {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			}
			records[i] = r
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	})
}

// timeArrivals starts a relay and times it by the broker's end offsets, from the
// first record to the last. Reading the records would take the relay's CPU.
func (t *trial) timeArrivals(ctx context.Context, w *workload, start func() error) (figures, error) {
	client, err := t.client()
	if err != nil {
		return nil, err
	}
	admin, m := kadm.NewClient(client), t.meter(1, w.events)
	if err := start(); err != nil {
		return nil, err
	}
	err = await(ctx, w.events, func() (arrived int, err error) {
		offsets, err := admin.ListEndOffsets(ctx, w.topicNames...)
		if err = errors.Join(err, offsets.Error()); err != nil {
			return 0, err
		}
		offsets.Each(func(o kadm.ListedOffset) { arrived += int(o.Offset) })
		m.add(arrived - m.done())
		return arrived, nil
	})
	if err != nil {
		return nil, fmt.Errorf("records on the broker: %w", err)
	}
	return m.wait(ctx)
}

// audit reads the topics until every event that is not void has come. It fails
// unless each comes once, whole, and in its key's order. arrived may be nil.
func audit(ctx context.Context, client *kgo.Client, w *workload, arrived func(number int)) error {
	client.AddConsumeTopics(w.topicNames...)
	check := w.checker()
	for left := w.effects(); left > 0; {
		polling, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(polling)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("%d events have not arrived: %w", left, err)
		}
		for record := range fetches.RecordsAll() {
			if err := check(record); err != nil {
				return fmt.Errorf("record %s/%d/%d: %w", record.Topic, record.Partition, record.Offset, err)
			}
			if left--; arrived != nil {
				arrived(numberOf(record.Value))
			}
		}
	}
	return nil
}

func (t *trial) audit(ctx context.Context, w *workload) error {
	client, err := t.client()
	if err != nil {
		return err
	}
	return audit(ctx, client, w, nil)
}
