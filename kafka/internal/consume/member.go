package consume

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
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/expiry"
	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
)

// markInterval is how often the client is told which offsets it may commit.
const markInterval = 100 * time.Millisecond

// A member is one topic's member of the consumer group.
type member struct {
	topic      string
	drain      time.Duration
	logger     *slog.Logger
	expired    *expiry.Reporter
	fetchLimit *fetchLimit
	intake     intake
	dispatcher *dispatcher
	starts     starts
	// end makes the member drain and leave its group.
	end          context.CancelFunc
	topicDeleted atomic.Bool

	client *kgo.Client
	// moving is held while partitions are released, and while offsets are marked, so
	// that a mark cannot reach a later assignment of its partition.
	moving sync.Mutex
}

// runMember delivers a topic to out until ctx ends or the topic is deleted.
func runMember(ctx context.Context, log *Log, replay flow.Replay, out chan<- *message.Message) error {
	cfg, topic := log.cfg, log.topic
	ctx, end := context.WithCancel(ctx)
	defer end()
	m := &member{
		topic:      topic,
		drain:      cfg.DrainTimeout,
		logger:     cfg.Logger.With("group", cfg.Group, "topic", topic),
		expired:    expiry.NewReporter(cfg.Logger, cfg.Group, topic),
		fetchLimit: newFetchLimit(cfg.Budget),
		end:        end,
		starts:     starts{log: log, replay: replay},
	}
	m.dispatcher = newDispatcher(ctx, cfg, m.setPaused)
	// The end of this context fails whatever a shutdown is still waiting for.
	connected, disconnect := pause.Grace(ctx, m.drain+shutdownGrace)
	defer disconnect()
	if err := m.connect(connected, cfg); err != nil {
		return err
	}
	log.member.Store(m)
	defer log.member.Store(nil)
	m.run(ctx, out)
	return nil
}

func (m *member) connect(connected context.Context, cfg Config) (err error) {
	// The callbacks may run before NewClient returns.
	m.moving.Lock()
	defer m.moving.Unlock()
	m.client, err = kgo.NewClient(append(cfg.clientOptions(),
		kgo.WithContext(m.starts.stamping(connected)),
		kgo.ConsumeTopics(m.topic),
		kgo.WithHooks(m.fetchLimit),
		kgo.WithDecompressor(m.fetchLimit),
		kgo.OnPartitionsAssigned(m.assigned),
		kgo.OnOffsetsFetched(m.offsetsFetched),
		kgo.AdjustFetchOffsetsFn(m.starts.adjust),
		kgo.OnPartitionsRevoked(m.revoked),
		kgo.OnPartitionsLost(m.lost),
	)...)
	return err
}

func (m *member) run(ctx context.Context, out chan<- *message.Message) {
	var background sync.WaitGroup
	background.Go(func() { m.dispatcher.send(out) })
	background.Go(func() { m.warnIfMissing(ctx) })
	background.Go(func() { m.markProgress(ctx) })
	// A poll may be waiting for a rebalance, and no more messages should go out meanwhile.
	background.Go(func() {
		<-ctx.Done()
		m.dispatcher.shutDown(m.drain)
	})

	for ctx.Err() == nil {
		m.poll(ctx)
		m.dispatcher.awaitRoom(ctx)
	}
	background.Wait()
	m.release(everyPartition, m.drain)
	m.commit()
	m.client.Close()
}

func (m *member) poll(ctx context.Context) {
	defer m.client.AllowRebalance()
	fetches := m.client.PollFetches(ctx)
	if ctx.Err() != nil {
		return
	}
	m.fetchLimit.polled()
	m.intake.copyBorrowed(&m.dispatcher.mu)
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		m.fetchFailed(p.Partition, p.Err)
		if len(p.Records) == 0 {
			return
		}
		// The log may have been cut again since these records were read from it.
		m.skipExpired(p.Partition, min(p.LogStartOffset, p.Records[0].Offset))
		last := p.Records[len(p.Records)-1]
		m.dispatcher.add(p.Partition, m.intake.tasks(p.Records), kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1})
	})
}

// fetchFailed acts on a partition's error, if there is one.
func (m *member) fetchFailed(partition int32, err error) {
	switch {
	case err == nil, errors.Is(err, errFetchTooLarge):
	case errors.Is(err, kerr.UnknownTopicID):
		// A client never follows a name to a new topic.
		m.logger.Warn("kafka: the topic was deleted; subscribing again", "partition", partition)
		m.topicDeleted.Store(true)
		m.end()
	default:
		m.logger.Error("kafka: cannot consume; trying again", "partition", partition, "err", err)
	}
}

// warnIfMissing logs a misspelt topic, for which franz-go waits in silence. It first
// gives a publisher that starts alongside the time to create the topic.
func (m *member) warnIfMissing(ctx context.Context) {
	if !pause.For(ctx, 2*time.Second) {
		return
	}
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &m.topic}}
	resp, err := req.RequestWith(ctx, m.client)
	if err == nil && len(resp.Topics) == 1 && resp.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code {
		m.logger.Warn("kafka: the topic does not exist; consuming starts when it is created")
	}
}

func (m *member) markProgress(ctx context.Context) {
	for pause.For(ctx, markInterval) {
		m.moving.Lock()
		m.mark(m.dispatcher.progress())
		m.moving.Unlock()
	}
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.dispatcher.assign(partitions[m.topic])
}

func (m *member) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	if ids := partitions[m.topic]; len(ids) > 0 {
		m.release(func(id int32) bool { return slices.Contains(ids, id) }, m.drain)
		m.commit()
	}
}

// lost neither drains nor commits: another member may have the partitions already.
func (m *member) lost(context.Context, *kgo.Client, map[string][]int32) {
	// A shutdown may hold the lock while it drains, and must be cut short too.
	m.dispatcher.stop(everyPartition, 0)
	m.release(everyPartition, 0)
}

func (m *member) release(match func(id int32) bool, drain time.Duration) {
	m.moving.Lock()
	defer m.moving.Unlock()
	m.mark(m.dispatcher.release(match, drain))
}

func (m *member) mark(offsets map[int32]kgo.EpochOffset) {
	m.client.MarkCommitOffsets(map[string]map[int32]kgo.EpochOffset{m.topic: offsets})
}

func (m *member) commit() {
	if m.topicDeleted.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(m.client.Context(), shutdownGrace)
	defer cancel()
	if err := m.client.CommitMarkedOffsets(ctx); err != nil {
		m.logger.Warn("kafka: cannot commit offsets; some acked messages will come again", "err", err)
	}
}

func (m *member) setPaused(partition int32, paused bool) {
	partitions := map[string][]int32{m.topic: {partition}}
	if paused {
		m.client.PauseFetchPartitions(partitions)
	} else {
		m.client.ResumeFetchPartitions(partitions)
	}
}
