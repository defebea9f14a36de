package produce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/singleflight"

	"github.com/millrace-go/millrace/internal/wire"
)

const (
	// topicMaxAge is how soon added partitions are noticed.
	topicMaxAge = 30 * time.Second
	// refusalMaxAge is how soon a topic is noticed once it is created or permitted.
	refusalMaxAge = time.Second
)

// topics decides which partition a record goes to, or that it can go to none.
// It asks the brokers itself, because franz-go takes seconds to give up on a
// topic, and because a sender must know the partitions to size its batches.
type topics struct {
	client      *kgo.Client
	partitioner func(context.Context) kgo.TopicPartitioner
	// turn spreads records that have no key.
	turn    atomic.Uint64
	fetches singleflight.Group

	mu    sync.Mutex
	known map[string]topic
}

// A topic is what the brokers said about one at some time.
type topic struct {
	partitions int
	// led holds the partitions that have a leader.
	led          []int32
	err          error
	checked      time.Time
	missingSince time.Time
}

func newTopics(opts []kgo.Opt, partitioner func(context.Context) kgo.TopicPartitioner) (*topics, error) {
	// The call that asked does the retrying, and keeps the cause to report.
	client, err := kgo.NewClient(append(slices.Clip(opts), kgo.AllowAutoTopicCreation(), kgo.RequestRetries(1))...)
	if err != nil {
		return nil, err
	}
	ts := &topics{client: client, partitioner: partitioner, known: map[string]topic{}}
	// Otherwise every short-lived process would start with partition 0.
	ts.turn.Store(uint64(rand.Uint32()))
	return ts, nil
}

func (ts *topics) close() { ts.client.Close() }

// route gives a partition to each record of c that is still to be sent, and an
// error to each whose topic cannot be used.
func (ts *topics) route(ctx context.Context, c *call, topicWait time.Duration) *attempt {
	a := &attempt{ctx: ctx, call: c, indexes: make([]int, 0, len(c.records)), done: make(chan struct{})}
	// One view of a topic serves the whole attempt, or a key could be split.
	partitioner := ts.partitioner(ctx)
	views := map[string]*topic{}
	var name string
	var t *topic
	for i := range c.records {
		if !worthRetrying(c.errs[i]) {
			continue
		}
		r := &c.records[i]
		if t == nil || r.Topic != name {
			name = r.Topic
			if views[name] == nil {
				views[name] = new(ts.lookup(ctx, name, topicWait))
			}
			t = views[name]
		}
		switch {
		case errors.Is(t.err, errUnsent):
			// Keep what an earlier attempt learned.
		case t.err != nil:
			c.errs[i] = t.err
		default:
			r.Partition = ts.partition(partitioner, r, t)
			a.indexes = append(a.indexes, i)
		}
	}
	a.unsettled = len(a.indexes)
	return a
}

func (ts *topics) partition(keyed kgo.TopicPartitioner, r *kgo.Record, t *topic) int32 {
	if r.Key != nil {
		return int32(keyed.Partition(r, t.partitions))
	}
	return t.led[ts.turn.Add(1)%uint64(len(t.led))]
}

func (ts *topics) lookup(ctx context.Context, name string, topicWait time.Duration) topic {
	ts.mu.Lock()
	t, ok := ts.known[name]
	ts.mu.Unlock()

	overdue := func(t topic) bool { return t.checked.Sub(t.missingSince) >= topicWait }
	switch {
	case ok && t.err == nil:
		if time.Since(t.checked) > topicMaxAge {
			ts.refresh(name)
		}
		return t
	case !ok || time.Since(t.checked) > refusalMaxAge || !overdue(t):
		if err := wire.CheckTopic(name); err != nil {
			return topic{err: refuse(err)}
		}
		select {
		case result := <-ts.refresh(name):
			t = result.Val.(topic)
		case <-ctx.Done():
			return topic{err: errUnsent}
		}
	}
	if !t.missingSince.IsZero() && overdue(t) {
		t.err = refuse(t.err)
	}
	return t
}

// refresh asks about a topic in the background, once for all who want to know.
func (ts *topics) refresh(name string) <-chan singleflight.Result {
	return ts.fetches.DoChan(name, func() (any, error) {
		t, err := ts.fetch(name)
		switch {
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			t.err = fmt.Errorf("topic %q does not exist: create it: %w", name, err)
			t.missingSince = time.Now()
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			t.err = forbidden(name, err)
		case errors.Is(err, kerr.InvalidTopicException):
			t.err = unwritable(name, err)
		case err != nil:
			// An outage says nothing about the topic, so it is not remembered.
			return topic{err: fmt.Errorf("kafka: look up topic %q: %w", name, err)}, nil
		}
		return ts.remember(name, t), nil
	})
}

func (ts *topics) remember(name string, t topic) topic {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.checked = time.Now()
	previous, ok := ts.known[name]
	if !t.missingSince.IsZero() && !previous.missingSince.IsZero() {
		t.missingSince = previous.missingSince
	}
	if !ok && t.err != nil {
		// Drop old failures, or mistyped names would fill the map.
		maps.DeleteFunc(ts.known, func(_ string, t topic) bool { return t.err != nil && time.Since(t.checked) > time.Hour })
	}
	ts.known[name] = t
	return t
}

// forget drops the cached partitions of topics to which a send has failed.
func (ts *topics) forget(names map[string]bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for name := range names {
		if ts.known[name].err == nil {
			delete(ts.known, name)
		}
	}
}

// fetch asks the brokers for a topic's partitions, and to create it if they may.
func (ts *topics) fetch(name string) (topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	req.AllowAutoTopicCreation = true
	resp, err := req.RequestWith(context.Background(), ts.client)
	if err != nil {
		return topic{}, err
	}
	var t topic
	for _, described := range resp.Topics {
		if err := kerr.ErrorForCode(described.ErrorCode); err != nil {
			return topic{}, err
		}
		t.partitions = len(described.Partitions)
		for _, p := range described.Partitions {
			if p.Leader >= 0 {
				t.led = append(t.led, p.Partition)
			}
		}
	}
	if len(t.led) == 0 {
		return topic{}, kerr.LeaderNotAvailable
	}
	slices.Sort(t.led)
	return t, nil
}
