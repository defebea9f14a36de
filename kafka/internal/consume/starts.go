package consume

import (
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/flow"
)

// starts has a member's new partitions begin elsewhere than at the group's offsets: where a
// replay says, or at the end of a topic that the group is new to. The client calls move and
// then adjust for each assignment, one at a time.
type starts struct {
	log    *Log
	replay flow.Replay
	// moved has the offsets that move has chosen.
	moved map[int32]int64
}

// stamp is the metadata of the offsets that a generation commits.
func stamp(generation int64) string { return "millrace-replay-" + strconv.FormatInt(generation, 10) }

// rewoundTo returns where a replay has a partition start, given its committed metadata. It
// reports false if the committed offset stands.
func rewoundTo(replay flow.Replay, partition int32, metadata string) (offset int64, rewound bool) {
	span, replayed := replay.Spans[partition]
	return span.From, replayed && metadata != stamp(replay.Generation)
}

// stamping returns a context under which commits carry the generation.
func (s *starts) stamping(ctx context.Context) context.Context {
	if s.replay.Generation == 0 {
		return ctx
	}
	metadata := stamp(s.replay.Generation)
	return kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		for _, topic := range req.Topics {
			for i := range topic.Partitions {
				topic.Partitions[i].Metadata = &metadata
			}
		}
		return nil
	})
}

// move chooses the starts, and writes them into the fetched offsets.
func (s *starts) move(ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) error {
	var partitions []*kmsg.OffsetFetchResponseTopicPartition
	for _, topic := range fetched.Topics {
		for i := range topic.Partitions {
			if topic.Partitions[i].ErrorCode == 0 {
				partitions = append(partitions, &topic.Partitions[i])
			}
		}
	}
	s.moved = map[int32]int64{}
	uncommitted := false
	for _, p := range partitions {
		var metadata string
		if p.Metadata != nil {
			metadata = *p.Metadata
		}
		if offset, rewound := rewoundTo(s.replay, p.Partition, metadata); rewound {
			s.moved[p.Partition] = offset
		} else if p.Offset < 0 {
			uncommitted = true
		}
	}
	// Committing now shows the rewind to any other reader of the group's offsets. If that
	// fails, the next owner rewinds too.
	_ = s.commit(ctx, client, s.moved)

	if uncommitted && s.log.cfg.StartFromNow && s.replay.Spans == nil {
		offsets, err := s.skipToEnd(ctx, client)
		if err != nil {
			return err
		}
		s.moved = offsets
	}
	for _, p := range partitions {
		if offset, moved := s.moved[p.Partition]; moved {
			p.Offset, p.LeaderEpoch = offset, -1
		}
	}
	return nil
}

// skipToEnd returns the group's offsets. If it has none in the topic, it first commits the end
// of every partition, also of those that other members have. A partition that has no offset
// after that is therefore new, and none of its records is to be skipped.
func (s *starts) skipToEnd(ctx context.Context, client *kgo.Client) (map[int32]int64, error) {
	admin := kadm.NewClient(client)
	// The ends are read first, so they are from before any commit that is not seen below.
	spans, err := s.log.retained(ctx, admin)
	if err != nil {
		return nil, err
	}
	commits, err := s.log.commits(ctx, admin)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for id, commit := range commits {
		offsets[id] = commit.At
	}
	if len(commits) > 0 {
		return offsets, nil
	}
	for id, span := range spans {
		offsets[id] = span.To
	}
	return offsets, s.commit(ctx, client, offsets)
}

// commit sends a request of its own, since the client tracks no partition until it has been adjusted.
func (s *starts) commit(ctx context.Context, client *kgo.Client, offsets map[int32]int64) error {
	if len(offsets) == 0 {
		return nil
	}
	topics, err := kadm.NewClient(client).ListTopics(ctx, s.log.topic)
	if err != nil {
		return err
	}
	topic := kmsg.OffsetCommitRequestTopic{Topic: s.log.topic, TopicID: topics[s.log.topic].ID}
	for id, offset := range offsets {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.Metadata = id, offset, new(stamp(s.replay.Generation))
		topic.Partitions = append(topic.Partitions, p)
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Topics = s.log.cfg.Group, []kmsg.OffsetCommitRequestTopic{topic}
	req.MemberID, req.Generation = client.GroupMetadata()
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}

// adjust has the client fetch from the starts that move has chosen.
func (s *starts) adjust(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for id := range offsets[s.log.topic] {
		if offset, moved := s.moved[id]; moved {
			offsets[s.log.topic][id] = kgo.NewOffset().At(offset).WithEpoch(-1)
		}
	}
	return offsets, nil
}
