package produce

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-go/millrace/internal/wire"
)

// askSettings returns a topic's settings, or all of them if no names are given. A broker that
// will not say gives a *kerr.Error.
func askSettings(ctx context.Context, client *kgo.Client, topic string, names ...string) (map[string]string, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		if lacksRequest(ctx, client, kmsg.DescribeConfigs) {
			return nil, kerr.UnsupportedVersion
		}
		return nil, err
	}
	settings := map[string]string{}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return nil, err
		}
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				settings[setting.Name] = *setting.Value
			}
		}
	}
	return settings, nil
}

// lacksRequest is true of a hosted service that has only a part of Kafka's protocol.
func lacksRequest(ctx context.Context, client *kgo.Client, key kmsg.Key) bool {
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client)
	return err == nil && response.ErrorCode == 0 && !kversion.FromApiVersionsResponse(response).HasKey(key.Int16())
}

func isDenial(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	return ok && !code.Retriable && !errors.Is(err, kerr.UnknownServerError)
}

// relaySettings are what a relay needs to know of a topic.
type relaySettings struct {
	// compacted is false if it is not known. fenced: the relay writes it in transactions.
	compacted, fenced bool
	// minInSync is how many replicas a write needs, or zero if it is not known.
	minInSync int
}

// askRelaySettings has a topic fenced if it is compacted. One whose settings this user may not
// read could be, so it is fenced if that is allowed.
func (ts *topics) askRelaySettings(ctx context.Context, name string) (relaySettings, error) {
	settings, err := askSettings(ctx, ts.client, name, "cleanup.policy", "min.insync.replicas")
	if err == nil {
		minInSync, _ := strconv.Atoi(settings["min.insync.replicas"]) // zero if a hosted service leaves it out
		compacted := strings.Contains(settings["cleanup.policy"], "compact")
		return relaySettings{compacted: compacted, fenced: compacted, minInSync: minInSync}, nil
	}
	if !isDenial(err) {
		// Not wrapped: a broker that has yet to hear of a new topic does not make it missing.
		return relaySettings{}, fmt.Errorf("read its settings: %v", err) //nolint:errorlint // see above
	}
	fenced, err := ts.mayUseTransactions(ctx, name)
	if err != nil {
		return relaySettings{}, err
	}
	_, warned := ts.warned.LoadOrStore(name, true)
	if !warned {
		ts.log.Warn("kafka: cannot tell whether the topic is compacted; grant this user DescribeConfigs on it", "topic", name, "fenced", fenced)
	}
	return relaySettings{fenced: fenced}, nil
}

func (ts *topics) mayUseTransactions(ctx context.Context, topic string) (bool, error) {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType = 1 // of transactions
	request.CoordinatorKey = transactionalID("", wire.Partition{Topic: topic})
	response, err := request.RequestWith(ctx, ts.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	switch {
	case isDenial(err):
		return false, nil
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		// The broker has checked the permission by then.
		return true, nil
	}
	return err == nil, err
}
