// Package produce sends records to Kafka for kafka.Publisher.
//
// A call copies its records and makes attempts until each has an outcome. An attempt
// gives each record a partition (router) and goes to a sender, which owns a franz-go
// client and sends one batch of each partition's queue at a time.
//
// A relay's calls differ in three ways: they leave a partition in trouble behind (stall.go),
// they write compacted topics in transactions (fence.go), and the relay says how many
// partitions take keys.
package produce

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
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
	Compression    kgo.CompressionCodec
	Logger         *slog.Logger
}

// Producer sends records. It is safe for concurrent use.
type Producer struct {
	timeout        time.Duration
	maxRecordBytes int
	partitioner    func(context.Context) kgo.TopicPartitioner
	// client asks about topics. It sends no records.
	client              *kgo.Client
	topics, relayTopics *topics
	// turn spreads records that have no key.
	turn        atomic.Uint64
	dedicated   *dedicatedSenders
	quota       *quotaWatch
	senders     *senderPool
	connections *connectionWatch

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
	// The call that asked does the retrying, and keeps the cause to report.
	client, err := kgo.NewClient(append(slices.Clip(opts), kgo.AllowAutoTopicCreation(), kgo.RequestRetries(1))...)
	if err != nil {
		return nil, err
	}
	quota := &quotaWatch{log: cfg.Logger}
	opts = slices.Clip(append(producerOptions(opts, cfg.MaxRecordBytes), kgo.WithHooks(quota)))
	newSender := func(key dedication) *sender {
		s := &sender{opts: opts, codec: cfg.Compression, topics: map[string]*senderTopic{}, quota: quota}
		if key.fenced {
			s.opts, s.fencedFor = slices.Concat(opts, fencingOptions(key, cfg.Timeout)), key.leader
		}
		return s
	}
	p := &Producer{
		timeout:        cfg.Timeout,
		maxRecordBytes: cfg.MaxRecordBytes,
		partitioner:    cfg.Partitioner,
		client:         client,
		topics:         &topics{client: client, log: cfg.Logger, known: map[string]topic{}},
		relayTopics:    &topics{client: client, log: cfg.Logger, known: map[string]topic{}, forRelay: true},
		senders:        &senderPool{},
		dedicated:      &dedicatedSenders{newSender: newSender, pools: map[dedication]*dedicatedPool{}},
		quota:          quota,
		connections:    connections,
	}
	for range senderCount {
		p.senders.idle = append(p.senders.idle, newSender(dedication{}))
	}
	// Otherwise every short-lived process would start with partition 0.
	p.turn.Store(uint64(rand.Uint32()))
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

	bounded, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(p.alive, func() { end(ErrClosed) })()
	r := &router{
		Producer: p, ctx: bounded, call: newCall(records, p.maxRecordBytes), topics: p.topics, topicWait: topicWait,
		keyed: p.partitioner(ctx), progress: &progress{}, leader: wire.LeaderOf(ctx),
	}
	if r.leader == nil {
		defer time.AfterFunc(p.timeout, func() { end(context.DeadlineExceeded) }).Stop()
	} else {
		r.topics = p.relayTopics
		r.catchUp, r.catchingUp = wire.CatchUpOf(ctx)
		defer time.AfterFunc(stallCheck, func() { r.watch(end) }).Stop()
	}

	errs, final := r.run(ctx)
	if r.leader != nil && !r.catchingUp && ctx.Err() == nil && slices.ContainsFunc(errs, isOutage) {
		if errors.Is(context.Cause(bounded), errStalled) || p.clusterAnswers(ctx) {
			blamePartitions(errs, records, r.call.partitions)
			r.topics.expire()
		}
	}
	if final {
		r.call.release()
	}
	return errs
}

// run makes attempts until every record has a final outcome, or the call is ended.
func (r *router) run(caller context.Context) (errs []error, final bool) {
	start, c := time.Now(), r.call
	for failures := 1; r.ctx.Err() == nil && r.send(); failures++ {
		if errs, final := c.finish(); final {
			return errs, true
		}
		pause.For(r.ctx, retryDelay.After(failures))
		r.topics.recheck(r.ctx, c.troubledTopics())
	}
	switch {
	case caller.Err() != nil:
		return c.abandon(caller.Err(), r.connections.failureSince(start)), false
	case r.alive.Err() != nil:
		return c.abandon(ErrClosed, nil), false
	default:
		return c.abandon(r.timeoutReason(context.Cause(r.ctx), start), r.connections.failureSince(start)), false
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
		p.dedicated.close()
		p.client.Close()
	})
}

// RefreshTopic asks the brokers about a topic now, and not when its entry is old.
func (p *Producer) RefreshTopic(name string) error {
	p.relayTopics.recheck(p.alive, map[string]bool{name: true})
	result := <-p.topics.refresh(name)
	return result.Val.(topic).err
}
