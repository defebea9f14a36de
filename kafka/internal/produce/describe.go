package produce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/wire"
)

// DescribeTopic returns a topic's settings. It creates nothing,
// and fails only if the brokers cannot be asked.
func (p *Producer) DescribeTopic(ctx context.Context, name string) (wire.TopicInfo, error) {
	info := wire.TopicInfo{Name: name, PublisherMaxBytes: p.maxRecordBytes, Err: wire.CheckTopic(name)}
	if info.Err != nil {
		return info, nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()

	askLayout := kmsg.NewPtrMetadataRequest()
	askLayout.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	layout, err := askLayout.RequestWith(ctx, p.client)
	if err != nil {
		return info, fmt.Errorf("kafka: describe topic %q: %w", name, err)
	}
	for _, topic := range layout.Topics {
		info.Err = kerr.ErrorForCode(topic.ErrorCode)
		info.Partitions = len(topic.Partitions)
		for i, partition := range topic.Partitions {
			if i == 0 || len(partition.Replicas) < info.Replicas {
				info.Replicas = len(partition.Replicas)
			}
		}
	}
	if info.Err != nil {
		info.Missing = errors.Is(info.Err, kerr.UnknownTopicOrPartition)
		if info.Missing {
			info.Err = nil
		}
		return info, nil
	}

	settings, err := askSettings(ctx, p.client, name)
	if _, answered := errors.AsType[*kerr.Error](err); err != nil && !answered {
		return info, fmt.Errorf("kafka: describe topic %q: %w", name, err)
	}
	info.Err = err
	// A number that a hosted service leaves out stays zero.
	info.MaxBytes, _ = strconv.Atoi(settings["max.message.bytes"])
	info.MinInSync, _ = strconv.Atoi(settings["min.insync.replicas"])
	info.UncleanElection = settings["unclean.leader.election.enable"] == "true"
	info.Compacted = strings.Contains(settings["cleanup.policy"], "compact")
	info.Retention = duration(settings["retention.ms"])
	info.Segment = duration(settings["segment.ms"])
	if info.Compacted && !strings.Contains(settings["cleanup.policy"], "delete") {
		info.Retention = -1
	}
	return info, nil
}

// duration reads a setting in milliseconds. It is negative for "for ever", which Kafka
// writes as -1 or as a huge number. The sum of two results cannot overflow.
func duration(milliseconds string) time.Duration {
	ms, _ := strconv.ParseInt(milliseconds, 10, 64)
	if ms > int64(math.MaxInt64/2/time.Millisecond) {
		return -1
	}
	return time.Duration(ms) * time.Millisecond
}
