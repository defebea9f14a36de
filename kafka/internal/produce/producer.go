// Package produce sends records to Kafka for kafka.Publisher.
//
// A call copies its records and makes attempts until each has an outcome. An attempt
// gives each record a partition (topics) and goes to a sender, which owns a franz-go
// client and sends one batch of each partition's queue at a time.
package produce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
)

// shutdownGrace is how long Close lets calls in progress run.
const shutdownGrace = 2 * time.Second

var retryDelay = pause.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}

// ErrClosed is the error of a call that follows Close, or that Close cut short.
var ErrClosed = errors.New("kafka: already closed")

// Config is a kafka.PublisherConfig that has been checked and has its defaults.
type Config struct {
	// Options say how to reach the brokers.
	Options []kgo.Opt
	// Partitioner returns the one for a call's records that have a key. Many goroutines use it at once.
	Partitioner    func(context.Context) kgo.TopicPartitioner
	Timeout        time.Duration
	MaxRecordBytes int
}

// Producer sends records. It is safe for concurrent use.
type Producer struct {
	timeout        time.Duration
	maxRecordBytes int
	topics         *topics
	senders        *senderPool
	connections    *connectionWatch

	// alive ends when Close gives up on the calls in progress.
	alive     context.Context
	abort     context.CancelFunc
	closeOnce sync.Once

	mu     sync.Mutex
	closed bool
	calls  sync.WaitGroup
}

// New returns a Producer, which connects on first use.
func New(cfg Config) (*Producer, error) {
	connections := &connectionWatch{}
	opts := append(slices.Clip(cfg.Options), kgo.WithHooks(connections))
	topics, err := newTopics(opts, cfg.Partitioner)
	if err != nil {
		return nil, err
	}
	p := &Producer{
		timeout:        cfg.Timeout,
		maxRecordBytes: cfg.MaxRecordBytes,
		topics:         topics,
		senders:        newSenderPool(producerOptions(opts, cfg.MaxRecordBytes)),
		connections:    connections,
	}
	p.alive, p.abort = context.WithCancel(context.Background())
	return p, nil
}

// Send returns nil once the brokers have acknowledged all records, and otherwise an
// error or nil for each. A topic is refused once it has been missing for topicWait.
func (p *Producer) Send(ctx context.Context, records []wire.Record, topicWait time.Duration) []error {
	if !p.enter() {
		return slices.Repeat([]error{ErrClosed}, len(records))
	}
	defer p.calls.Done()

	start := time.Now()
	bounded, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()

	c := newCall(records, p.maxRecordBytes)
	for failures := 1; bounded.Err() == nil; failures++ {
		attempt := p.topics.route(bounded, c, topicWait)
		settled := p.senders.send(attempt)
		if !settled {
			break
		}
		if errs, final := c.finish(); final {
			return errs
		}
		p.topics.forget(c.troubledTopics())
		pause.For(bounded, retryDelay.After(failures))
	}

	switch {
	case ctx.Err() != nil:
		return c.abandon(ctx.Err(), p.connections.failureSince(start))
	case p.alive.Err() != nil:
		return c.abandon(ErrClosed, nil)
	default:
		timeout := fmt.Errorf("kafka: no acknowledgement within %s; check the brokers' health and addresses", p.timeout)
		return c.abandon(timeout, p.connections.failureSince(start))
	}
}

// enter counts a call as in progress, unless the Producer is closed.
func (p *Producer) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.calls.Add(1)
	}
	return !p.closed
}

// Close gives calls in progress two seconds to finish, fails those that have not,
// and closes the connections. It may be called many times and concurrently.
func (p *Producer) Close() {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()

		grace := time.AfterFunc(shutdownGrace, p.abort)
		p.calls.Wait()
		grace.Stop()
		p.abort()
		p.senders.close()
		p.topics.close()
	})
}

// RefreshTopic asks the brokers about a topic now, and not when its entry is old.
func (p *Producer) RefreshTopic(name string) error {
	result := <-p.topics.refresh(name)
	return result.Val.(topic).err
}
