package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/lab/internal/debezium"
)

const debeziumPrefix = "outbox.event."

// tuning is a way to set Debezium up. No one way is best at everything, so each
// measure is against the one that does better at it.
type tuning struct {
	connector, producer map[string]string
	jvm                 []string
}

var (
	bulkDebezium = tuning{
		connector: map[string]string{"poll.interval.ms": "20", "max.batch.size": "16384", "max.queue.size": "65536"},
		producer:  map[string]string{"producer.linger.ms": "10", "producer.batch.size": "1000000"},
		jvm:       []string{"-Xmx1g", "-XX:+UseParallelGC"},
	}.rival("Debezium tuned for throughput", backlogPhase)

	promptDebezium = tuning{
		connector: map[string]string{"poll.interval.ms": "1", "max.batch.size": "4096", "max.queue.size": "16384"},
		producer:  map[string]string{"producer.linger.ms": "0", "producer.batch.size": "262144"},
		jvm:       []string{"-Xmx256m", "-XX:+UseParallelGC"},
	}.rival("Debezium tuned for latency and memory", latencyPhase, latencyPhase) // the JVM warms up in the first
)

func (c tuning) rival(name string, phases ...phase) rival {
	c.connector["extended.headers.enabled"] = "false"
	maps.Copy(c.producer, map[string]string{
		"producer.acks": "all", "producer.enable.idempotence": "true", "producer.max.in.flight.requests.per.connection": "5",
	})
	settings := fmt.Sprintf("%s: %s's outbox event router on pgoutput and a bytea payload, in standalone Kafka Connect, with %s, %s, and java %s.",
		name, debezium.Version, listSettings(c.connector), listSettings(c.producer), strings.Join(c.jvm, " "))
	return rival{name: name, phases: phases, launch: c.launch, sender: sender{settings: settings, table: "outbox_events", add: addForDebezium}}
}

func listSettings(settings map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		pairs = append(pairs, name+"="+settings[name])
	}
	return strings.Join(pairs, ", ")
}

func (c tuning) launch(ctx context.Context, t *trial) (*process, error) {
	err := t.exec(ctx, `CREATE TABLE outbox_events (
		id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, payload bytea, header_0 text, header_1 text)`)
	if err != nil {
		return nil, err
	}
	connector := map[string]string{
		"table.include.list": t.name + ".outbox_events",
		"value.converter":    "io.debezium.converters.BinaryDataConverter",

		"transforms.outbox.table.fields.additional.placement": "header_0:header:header-0,header_1:header:header-1",
	}
	maps.Copy(connector, c.connector)
	// A slot that was left would keep the WAL of every later trial.
	t.cleanup(func() error {
		return t.exec(context.WithoutCancel(ctx), fmt.Sprintf(`
			SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE slot_name = '%s';
			SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '%[1]s'`, t.name))
	})
	worker, err := debezium.Start(ctx, debezium.Config{
		DatabaseURL: t.stack.postgres.URL, Brokers: t.brokers,
		Connectors: map[string]map[string]string{t.name: connector}, Worker: c.producer, JVM: c.jvm,
	})
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error {
		worker.Close()
		return nil
	})
	return &process{Process: worker.Process()}, nil
}

func addForDebezium(ctx context.Context, _ *trial, tx pgx.Tx, events ...event) error {
	var ids, keys []string
	var payloads [][]byte
	for _, e := range events {
		ids, keys, payloads = append(ids, e.id), append(keys, e.key), append(payloads, e.payload)
	}
	first := events[0] // the standard shape has one topic, and the same headers throughout
	_, err := tx.Exec(ctx, `INSERT INTO outbox_events SELECT id::uuid, $1, key, payload, $2, $3
		FROM unnest($4::text[], $5::text[], $6::bytea[]) e(id, key, payload)`,
		strings.TrimPrefix(first.topic, debeziumPrefix), first.headers["header-0"], first.headers["header-1"], ids, keys, payloads)
	return err
}
