package kafka_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

func TestBrokersAreTakenAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	b := broker{t, []string{"", " ," + strings.Join(testenv.Brokers(t), " ,\n") + ",\t\n"}}
	require.NoError(t, b.publisher(kafka.PublisherConfig{}).Publish(testenv.Topic(t, 1), message.NewMessage("1", nil)))
}

func TestBadSettingsAreExplained(t *testing.T) {
	t.Parallel()
	brokers := testenv.Brokers(t)
	for want, cfg := range map[string]kafka.PublisherConfig{
		"no brokers":          {Brokers: []string{"", " ,\n"}},
		"without a scheme":    {Brokers: []string{"kafka://ann:secret@" + brokers[0]}},
		"name the host":       {Brokers: []string{":9092"}},
		"port":                {Brokers: []string{"127.0.0.1:kafka"}},
		"use PLAIN":           {Brokers: brokers, SASL: kafka.SASL{User: "ann", Password: "secret"}},
		"User and a Password": {Brokers: brokers, SASL: kafka.SASL{Mechanism: "PLAIN"}},
		"needs a Token":       {Brokers: brokers, SASL: kafka.SASL{Mechanism: "OAUTHBEARER", Password: "secret"}},
		"Timeout is -1ns":     {Brokers: brokers, Timeout: -1},
		"a unit such as":      {Brokers: brokers, Timeout: 10_000},
		"use at most":         {Brokers: brokers, MaxRecordBytes: 1 << 30},
		"Partitioning":        {Brokers: brokers, Partitioning: 7},
	} {
		_, err := kafka.NewPublisher(cfg)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
	for want, cfg := range map[string]kafka.SubscriberConfig{
		"no brokers":              {Group: "g"},
		"set Group":               {Brokers: brokers},
		"Concurrency is negative": {Brokers: brokers, Group: "g", Concurrency: -1},
		"SessionTimeout is 1ms":   {Brokers: brokers, Group: "g", SessionTimeout: time.Millisecond},
		"DrainTimeout is 30ns":    {Brokers: brokers, Group: "g", DrainTimeout: 30},
		"MaxNackDelay is 5µs":     {Brokers: brokers, Group: "g", MaxNackDelay: 5000},
	} {
		_, err := kafka.NewSubscriber(cfg)
		require.ErrorContains(t, err, want)
	}
}
