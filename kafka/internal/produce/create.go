package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/wire"
)

// CreateTopic creates a topic unless it exists. It looks first, because a broker refuses
// a user who may not create topics even when the topic is there.
func (p *Producer) CreateTopic(ctx context.Context, name string, partitions int32, replicas int16, settings map[string]string) (created bool, err error) {
	info, err := p.DescribeTopic(ctx, name)
	if err != nil {
		return false, err
	}
	// A broker does not tell a user who may not describe a topic whether it exists.
	hidden := info.Replicas == 0 && errors.Is(info.Err, kerr.TopicAuthorizationFailed)
	if !info.Missing && !hidden {
		return false, nil
	}

	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for setting, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	response, err := request.RequestWith(ctx, p.topics.client)
	if err != nil {
		return false, err
	}
	if len(response.Topics) != 1 {
		return false, errors.New("the broker's answer does not name the topic")
	}
	return creationResult(response.Topics[0])
}

func creationResult(answer kmsg.CreateTopicsResponseTopic) (created bool, err error) {
	err = kerr.ErrorForCode(answer.ErrorCode)
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, kerr.TopicAlreadyExists):
		return false, nil
	case kerr.IsRetriable(err):
		return false, err
	case answer.ErrorMessage != nil:
		return false, fmt.Errorf("%w: %w %s", wire.ErrRefused, err, *answer.ErrorMessage)
	}
	return false, fmt.Errorf("%w: %w", wire.ErrRefused, err)
}
