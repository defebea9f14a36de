// Package consume reads topics from Kafka for kafka.Subscriber.
//
// Each subscription is a member of the consumer group, with a franz-go client of its
// own. The member polls records and gives them to a dispatcher, which sends them out
// as messages and watches for their Ack or Nack. A schedule, which does no I/O, tells
// the dispatcher what may go out and what may be committed. One [Budget] bounds what
// all subscriptions of a Subscriber read ahead.
package consume

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
)

const (
	commitInterval = time.Second
	// shutdownGrace bounds the last commit of a partition, and leaving the group.
	shutdownGrace = 5 * time.Second
	// metadataMaxAge is how soon added partitions are noticed.
	metadataMaxAge = 30 * time.Second
)

// Config is a kafka.SubscriberConfig that has its defaults.
type Config struct {
	// Options say how to reach the brokers.
	Options []kgo.Opt
	Group   string
	// StartFromNow has a group that is new to a topic skip what is in it.
	StartFromNow bool
	// Concurrency is the most messages that a subscription has out. With MayWiden, its
	// consumer may raise that through package flow.
	Concurrency int
	MayWiden    bool
	Budget      *Budget

	MaxNackDelay, DrainTimeout, SessionTimeout time.Duration

	Logger *slog.Logger
}

// Check returns the error that creating a client would.
func (cfg Config) Check() error { return kgo.ValidateOpts(cfg.clientOptions()...) }

// Run sends a topic's records to out until ctx ends. It then lets the messages that
// are out finish, commits, and leaves the group.
// link is nil unless the consumer has given one.
func (l *Log) Run(ctx context.Context, link flow.Link, out chan<- *message.Message) {
	l.cfg.Budget.subscriptions.Add(1)
	defer l.cfg.Budget.subscriptions.Add(-1)
	var err error
	read := func(ctx context.Context, replay flow.Replay) { err = runMember(ctx, l, replay, out) }
	// A member ends early for a replay, or if its topic is deleted. The next one waits for the new topic.
	for ctx.Err() == nil && err == nil {
		if link == nil {
			read(ctx, flow.Replay{})
		} else {
			link.Read(ctx, read)
		}
	}
	if err != nil {
		l.cfg.Logger.Error("kafka: cannot subscribe", "group", l.cfg.Group, "topic", l.topic, "err", err)
	}
}

func (cfg Config) clientOptions() []kgo.Opt {
	// Two unanswered heartbeats in a row must take about one session, or a consumer
	// that is cut off would go on long after its partitions had moved.
	answerTimeout := min(max(cfg.SessionTimeout/2, time.Second), 10*time.Second)
	return append(slices.Clip(cfg.Options),
		kgo.ConsumerGroup(cfg.Group),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		// If the broker loses data, reading again is safe and skipping is not.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Transaction markers take offsets, which must be committed too.
		kgo.KeepControlRecords(),
		kgo.AutoCommitMarks(),
		kgo.AutoCommitInterval(commitInterval),
		// No partition moves between a poll and the scheduling of its records.
		kgo.BlockRebalanceOnPoll(),
		// Range is sarama's default: with it, a group can move from watermill-kafka
		// one instance at a time.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
		kgo.SessionTimeout(cfg.SessionTimeout),
		// A member learns of a rebalance from a heartbeat, and the group waits for it.
		kgo.HeartbeatInterval(min(500*time.Millisecond, cfg.SessionTimeout/3)),
		kgo.RequestTimeoutOverhead(answerTimeout),
		kgo.DialTimeout(answerTimeout),
		// The group waits this long for a member to join again: time to notice, drain and commit.
		kgo.RebalanceTimeout(cfg.SessionTimeout+cfg.DrainTimeout+shutdownGrace),
		// A resumed partition waits for the fetch in progress to return.
		kgo.FetchMaxWait(250*time.Millisecond),
		kgo.MetadataMaxAge(metadataMaxAge),
	)
}
