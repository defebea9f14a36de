package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
)

func TestTheCheckerRefusesWhatARelayMustNotSend(t *testing.T) {
	t.Parallel()
	w := &workload{
		shape:      shape{events: 4, payload: 32, headers: 1, topics: 1, keys: 1},
		topicNames: []string{"orders"}, metadata: map[string]string{"tenant": "a"},
		accounts: make([]int32, 4), void: []bool{false, false, false, true},
	}
	record := func(number int, change func(*kgo.Record)) *kgo.Record {
		e := w.event(number)
		r := &kgo.Record{Topic: e.topic, Key: []byte(e.key), Value: e.payload, Headers: []kgo.RecordHeader{
			{Key: millrace.HeaderID, Value: []byte(e.id)}, {Key: "tenant", Value: []byte("a")},
		}}
		if change != nil {
			change(r)
		}
		return r
	}
	check := w.checker()
	require.NoError(t, check(record(1, nil)))
	require.ErrorContains(t, check(record(1, nil)), "twice")
	require.ErrorContains(t, check(record(0, nil)), "came after")
	require.ErrorContains(t, check(record(3, nil)), "rolled back")
	require.ErrorContains(t, check(record(2, func(r *kgo.Record) { r.Value = nil })), "none of the events")
	require.ErrorContains(t, check(record(2, func(r *kgo.Record) { r.Key = nil })), "wrong id, key")
	require.ErrorContains(t, check(record(2, func(r *kgo.Record) { r.Headers = r.Headers[1:] })), "wrong id, key")
	require.ErrorContains(t, check(record(2, func(r *kgo.Record) { r.Headers = r.Headers[:1] })), "wrong headers")
	require.ErrorContains(t, check(record(2, func(r *kgo.Record) { r.Value[20]++ })), "or payload")
	require.NoError(t, check(record(2, nil)))
}
