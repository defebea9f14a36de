package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	firstNackDelay = 50 * time.Millisecond
	commitInterval = time.Second
	markInterval   = 100 * time.Millisecond
	// leaveTimeout bounds the last commit of a partition, and leaving the group.
	leaveTimeout = 5 * time.Second
)

func consumerOptions(opts []kgo.Opt, cfg SubscriberConfig) []kgo.Opt {
	// Two unanswered heartbeats in a row must take about one session, or a consumer
	// that is cut off would go on long after its partitions had moved.
	answerTimeout := min(max(cfg.SessionTimeout/2, time.Second), 10*time.Second)
	return append(opts,
		kgo.ConsumerGroup(cfg.Group),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		// If the broker loses data, reading again is safe and skipping is not.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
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
		kgo.RebalanceTimeout(cfg.SessionTimeout+cfg.DrainTimeout+leaveTimeout),
		kgo.FetchMaxBytes(8<<20),
		// A resumed partition waits for the fetch in progress to return.
		kgo.FetchMaxWait(250*time.Millisecond),
		kgo.MetadataMaxAge(topicMaxAge),
	)
}

// A subscription is one topic's member of the consumer group.
type subscription struct {
	topic      string
	drain      time.Duration
	logger     *slog.Logger
	intake     intake
	deliveries *deliveries
	// end makes the subscription drain and leave its group.
	end     context.CancelFunc
	deleted atomic.Bool

	client *kgo.Client
	// moving is held while partitions are released, and while offsets are marked, so
	// that a mark cannot reach a later assignment of its partition.
	moving sync.Mutex
}

// consume delivers a topic to out until ctx ends or the topic is deleted.
func consume(ctx context.Context, cfg SubscriberConfig, opts []kgo.Opt, topic string, out chan<- *message.Message) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	s := &subscription{topic: topic, end: end, drain: cfg.DrainTimeout, logger: cfg.Logger.With("group", cfg.Group, "topic", topic)}
	s.deliveries = &deliveries{
		out:       out,
		values:    context.WithoutCancel(ctx),
		nackDelay: pause.Backoff{Min: min(firstNackDelay, cfg.MaxNackDelay), Max: cfg.MaxNackDelay},
		setPaused: s.setPaused,
		room:      pause.NewSignal(),
		schedule:  schedule{concurrency: cfg.Concurrency, budget: cfg.BufferBytes},
		owned:     map[int32]*ownership{},
	}
	// The end of this context fails whatever a shutdown is still waiting for.
	connected, hangUp := pause.Grace(ctx, s.drain+leaveTimeout)
	defer hangUp()
	if err := s.connect(connected, opts); err != nil {
		return err
	}
	s.run(ctx)
	return nil
}

func (s *subscription) connect(connected context.Context, opts []kgo.Opt) (err error) {
	// The callbacks may run before NewClient returns.
	s.moving.Lock()
	defer s.moving.Unlock()
	s.client, err = kgo.NewClient(append(slices.Clip(opts),
		kgo.WithContext(connected),
		kgo.ConsumeTopics(s.topic),
		kgo.OnPartitionsAssigned(s.assigned),
		kgo.OnPartitionsRevoked(s.revoked),
		kgo.OnPartitionsLost(s.lost),
	)...)
	return err
}

func (s *subscription) run(ctx context.Context) {
	var background sync.WaitGroup
	background.Go(func() { s.warnIfMissing(ctx) })
	background.Go(func() { s.markProgress(ctx) })
	// A poll may be waiting for a rebalance, and no more messages should go out meanwhile.
	background.Go(func() {
		<-ctx.Done()
		s.deliveries.shutDown(s.drain)
	})

	for ctx.Err() == nil {
		s.poll(ctx)
		s.deliveries.awaitRoom(ctx)
	}
	background.Wait()
	s.release(everyPartition, s.drain)
	s.commit()
	s.client.Close()
}

func (s *subscription) poll(ctx context.Context) {
	defer s.client.AllowRebalance()
	fetches := s.client.PollFetches(ctx)
	if ctx.Err() != nil {
		return
	}
	s.intake.letGo()
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if errors.Is(p.Err, kerr.UnknownTopicID) {
			// A client never follows a name to a new topic.
			s.logger.Warn("kafka: the topic was deleted; subscribing again", "partition", p.Partition)
			s.deleted.Store(true)
			s.end()
		} else if p.Err != nil {
			s.logger.Error("kafka: cannot consume; trying again", "partition", p.Partition, "err", p.Err)
		}
		if len(p.Records) > 0 {
			s.deliveries.add(p.Partition, s.intake.tasks(p.Records))
		}
	})
}

// warnIfMissing speaks up for a misspelt topic, for which franz-go waits in silence.
// It first gives a publisher that starts alongside the time to create the topic.
func (s *subscription) warnIfMissing(ctx context.Context) {
	if !pause.For(ctx, 2*time.Second) {
		return
	}
	if _, err := describeTopic(ctx, s.client, s.topic, false); errors.Is(err, kerr.UnknownTopicOrPartition) {
		s.logger.Warn("kafka: the topic does not exist; consuming starts when it is created")
	}
}

func (s *subscription) markProgress(ctx context.Context) {
	ticker := time.NewTicker(markInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.moving.Lock()
			s.mark(s.deliveries.progress())
			s.moving.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

func (s *subscription) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.deliveries.assign(partitions[s.topic])
}

func (s *subscription) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	if ids := partitions[s.topic]; len(ids) > 0 {
		s.release(func(id int32) bool { return slices.Contains(ids, id) }, s.drain)
		s.commit()
	}
}

// lost neither drains nor commits: another member may have the partitions already.
func (s *subscription) lost(context.Context, *kgo.Client, map[string][]int32) {
	// A shutdown may hold the lock while it drains, and must be cut short too.
	s.deliveries.stop(everyPartition, 0)
	s.release(everyPartition, 0)
}

func (s *subscription) release(match func(id int32) bool, drain time.Duration) {
	s.moving.Lock()
	defer s.moving.Unlock()
	s.mark(s.deliveries.release(match, drain))
}

func (s *subscription) mark(offsets map[int32]kgo.EpochOffset) {
	s.client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{s.topic: offsets})
}

func (s *subscription) commit() {
	if s.deleted.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(s.client.Context(), leaveTimeout)
	defer cancel()
	if err := s.client.CommitMarkedOffsets(ctx); err != nil {
		s.logger.Warn("kafka: cannot commit offsets; some acked messages will come again", "err", err)
	}
}

func (s *subscription) setPaused(partition int32, paused bool) {
	partitions := map[string][]int32{s.topic: {partition}}
	if paused {
		s.client.PauseFetchPartitions(partitions)
	} else {
		s.client.ResumeFetchPartitions(partitions)
	}
}
