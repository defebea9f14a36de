package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/wire"
)

// rewindTimeout bounds the questions that [Log.Rewind] asks.
const rewindTimeout = 30 * time.Second

// Log is one subscription's topic, as its group reads it.
type Log struct {
	cfg   Config
	topic string
	// member is nil while the subscription is out of its group.
	member atomic.Pointer[member]
}

var _ flow.Rewinder = (*Log)(nil)

// NewLog returns the log of a topic. It does not connect.
func NewLog(cfg Config, topic string) *Log { return &Log{cfg: cfg, topic: topic} }

// Backlog implements [flow.Log]. It goes by the group's committed offsets, and so also counts
// partitions that no member has.
func (l *Log) Backlog(ctx context.Context) (flow.Backlog, error) {
	m := l.member.Load()
	if m == nil {
		return flow.Backlog{}, errors.New("kafka: the subscriber has not connected")
	}
	spans, err := l.unread(ctx, kadm.NewClient(m.client), m.starts.replay)
	if err != nil {
		return flow.Backlog{}, fmt.Errorf("kafka: read the offsets of topic %q: %w", l.topic, err)
	}
	return flow.Backlog{Spans: spans, Oldest: m.dispatcher.oldestEvent()}, nil
}

// unread returns the spans from where the group goes on to where a reader must stop.
func (l *Log) unread(ctx context.Context, admin *kadm.Client, replay flow.Replay) (flow.Spans, error) {
	spans, err := l.retained(ctx, admin)
	if err != nil {
		return nil, err
	}
	commits, err := l.commits(ctx, admin)
	for id, span := range spans {
		next := span.From
		commit, committed := commits[id]
		if start, rewound := rewoundTo(replay, id, commit.Metadata); rewound {
			next = start
		} else if committed {
			next = commit.At
		}
		spans[id] = flow.Span{From: max(span.From, next), To: span.To}
	}
	return spans, err
}

// retained returns all that the topic has, short of transactions that are still open.
func (l *Log) retained(ctx context.Context, admin *kadm.Client) (flow.Spans, error) {
	starts, err := l.offsets(admin.ListStartOffsets(ctx, l.topic))
	if err != nil {
		return nil, err
	}
	ends, err := l.offsets(admin.ListCommittedOffsets(ctx, l.topic))
	spans := flow.Spans{}
	for id, start := range starts {
		spans[id] = flow.Span{From: start.Offset, To: ends[id].Offset}
	}
	return spans, err
}

// offsets takes the topic's partitions from an answer, unless any of them has an error.
func (l *Log) offsets(listed kadm.ListedOffsets, err error) (map[int32]kadm.ListedOffset, error) {
	if err == nil {
		err = listed.Error()
	}
	if err == nil && len(listed[l.topic]) == 0 {
		err = kerr.UnknownTopicOrPartition
	}
	return listed[l.topic], err
}

// commits returns the offsets that the group has committed in the topic.
func (l *Log) commits(ctx context.Context, admin *kadm.Client) (map[int32]kadm.Offset, error) {
	fetched, err := admin.FetchOffsets(ctx, l.cfg.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	commits := map[int32]kadm.Offset{}
	for id, commit := range fetched[l.topic] {
		if commit.Err != nil {
			return nil, commit.Err
		}
		if commit.At >= 0 {
			commits[id] = commit.Offset
		}
	}
	return commits, nil
}

// Rewind implements [flow.Rewinder].
func (l *Log) Rewind(ctx context.Context, since time.Time) (flow.Spans, error) {
	ctx, cancel := context.WithTimeout(ctx, rewindTimeout)
	defer cancel()
	client, err := kgo.NewClient(l.cfg.Options...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if err := l.checkNoReader(ctx, admin); err != nil {
		return nil, err
	}
	if since.Unix() <= 0 {
		return l.retained(ctx, admin)
	}
	spans, err := l.unread(ctx, admin, flow.Replay{})
	if err != nil {
		return nil, err
	}
	firsts, err := l.offsets(admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), l.topic))
	for id, span := range spans {
		spans[id] = flow.Span{From: min(span.From, firsts[id].Offset), To: span.To}
	}
	return spans, err
}

// checkNoReader fails if a member of the group reads the topic, or may.
func (l *Log) checkNoReader(ctx context.Context, admin *kadm.Client) error {
	described, err := admin.DescribeGroups(ctx, l.cfg.Group)
	group := described[l.cfg.Group]
	if err == nil {
		err = group.Err
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	for _, m := range group.Members {
		// While a group rebalances, brokers do not say what its members read.
		joined, known := m.Join.AsConsumer()
		if !known || len(joined.Topics) == 0 || slices.Contains(joined.Topics, l.topic) {
			return fmt.Errorf("a member of group %q, client %q on %s, has not left it; stop that process if it runs a version without replays",
				l.cfg.Group, m.ClientID, m.ClientHost)
		}
	}
	return nil
}

// oldestEvent returns the earliest time among each partition's first unfinished record, or zero.
func (d *dispatcher) oldestEvent() (oldest time.Time) {
	var records []wire.Received
	d.mu.Lock()
	for _, p := range d.schedule.partitions {
		if p.oldest != nil {
			record := p.oldest.record
			record.Payload = nil
			records = append(records, record)
		}
	}
	d.mu.Unlock()
	for _, record := range records {
		msg := message.NewMessage("", nil)
		record.CopyTo(msg)
		at, err := time.Parse(wire.TimeLayout, msg.Metadata[wire.MetaTime])
		if err == nil && at.Unix() > 0 && (oldest.IsZero() || at.Before(oldest)) {
			oldest = at
		}
	}
	return oldest
}
