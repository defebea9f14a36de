package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestRelaySendsInDebeziumsFormat(t *testing.T) {
	t.Parallel()
	db, brokers, aggregate := testenv.DB(t), testenv.Brokers(t), testenv.Name(t)
	require.NoError(t, devstack.CreateTopics(t.Context(), brokers, 1, "outbox.event."+aggregate))
	enqueue(t, db, aggregate, "order-1")
	relay := startRelay(t, db, brokers, nil, "--format", "Debezium")
	record := consume(t, brokers, "outbox.event."+aggregate, 1)[0]
	relay.stop(t, syscall.SIGTERM)
	require.Equal(t, "order-1", string(record.Key))
	require.NotEmpty(t, header(record, "id"))
	require.Equal(t, header(record, millrace.HeaderID), header(record, "id"))

	refused := startRelay(t, db, brokers, nil, "--format", "avro").requireExit(t, exitUsage)
	require.Contains(t, refused.stderr.String(), "must be millrace or debezium")
}
