package produce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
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
	// refusalMaxAge is how soon a topic is noticed once it is created, permitted or whole again.
	refusalMaxAge = time.Second
)

// topics knows the partitions of topics, or why they cannot be used. It asks the brokers
// itself, because franz-go takes seconds to give up on a topic, and because a sender must
// know the partitions to size its batches.
type topics struct {
	client *kgo.Client
	log    *slog.Logger
	// forRelay: the topics' settings are read too.
	forRelay bool
	fetches  singleflight.Group
	warned   sync.Map // of topics' names

	mu    sync.Mutex
	known map[string]topic
}

// A topic is what the brokers said about one at some time.
type topic struct {
	// relaySettings is zero outside a relay.
	relaySettings
	partitions int
	// available holds, in order, the partitions that have a leader and are not known to lack replicas.
	available    []int32
	err          error
	checked      time.Time
	missingSince time.Time
}

func (ts *topics) lookup(ctx context.Context, name string, topicWait time.Duration) topic {
	ts.mu.Lock()
	t, ok := ts.known[name]
	ts.mu.Unlock()

	overdue := func(t topic) bool { return t.checked.Sub(t.missingSince) >= topicWait }
	switch {
	case ok && t.err == nil:
		age := time.Since(t.checked)
		if age > topicMaxAge || age > refusalMaxAge && len(t.available) < t.partitions {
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
		t, err := ts.fetch(name, true)
		switch {
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			t.err = fmt.Errorf("topic %q does not exist: create it: %w", name, err)
			t.missingSince = time.Now()
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			t.err = ts.explainDenial(name, err)
		case topicRefusal(name, err) != nil:
			t.err = topicRefusal(name, err)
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

// recheck asks again about topics to which a send has failed. Other calls use what was known meanwhile.
func (ts *topics) recheck(ctx context.Context, names map[string]bool) {
	var answers []<-chan singleflight.Result
	ts.mu.Lock()
	for name := range names {
		t, ok := ts.known[name]
		if ok && t.err == nil {
			answers = append(answers, ts.refresh(name))
		}
	}
	ts.mu.Unlock()
	for _, answer := range answers {
		select {
		case <-answer:
		case <-ctx.Done():
		}
	}
}

// expire has each topic asked about at its next use. A broker in trouble has partitions of many.
func (ts *topics) expire() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for name, t := range ts.known {
		if t.err == nil {
			t.checked = time.Time{}
			ts.known[name] = t
		}
	}
}

// explainDenial tells a user who may not see a topic from one who may not create it. The broker
// gives both one code, but admits to the second that the topic is missing if it is not asked to create it.
func (ts *topics) explainDenial(name string, denial error) error {
	_, err := ts.fetch(name, false)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return refuse(fmt.Errorf("topic %q does not exist: create it, or grant this user Create on it: %w", name, denial))
	}
	return topicRefusal(name, denial)
}

// fetch asks the brokers for a topic's partitions and, with create, to create it if they may.
func (ts *topics) fetch(name string, create bool) (topic, error) {
	ctx := context.Background() // closing the client ends its requests
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	req.AllowAutoTopicCreation = create
	resp, err := req.RequestWith(ctx, ts.client)
	if err != nil {
		return topic{}, err
	}
	var partitions []kmsg.MetadataResponseTopicPartition
	for _, described := range resp.Topics {
		if err := kerr.ErrorForCode(described.ErrorCode); err != nil {
			return topic{}, err
		}
		partitions = described.Partitions
	}
	if len(partitions) == 0 {
		return topic{}, kerr.LeaderNotAvailable
	}
	t := topic{partitions: len(partitions)}
	if ts.forRelay {
		t.relaySettings, err = ts.askRelaySettings(ctx, name)
		if err != nil {
			return topic{}, err
		}
	}
	for _, p := range partitions {
		if p.Leader >= 0 && len(p.ISR) >= min(t.minInSync, len(p.Replicas)) {
			t.available = append(t.available, p.Partition)
		}
	}
	slices.Sort(t.available)
	return t, nil
}
