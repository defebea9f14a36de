package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pause"
)

// skipLockedOutbox is the usual hand-written relay, tuned. It packs headers as
// Millrace does, so that neither pays for JSON.
var skipLockedOutbox = sender{
	settings: "Tuned baseline: FOR UPDATE SKIP LOCKED on a partial index, batches of 2,000, franz-go without linger, " +
		"then one UPDATE to mark the batch. One worker, since a second would reorder keys.",
	table: "marked_outbox",
	create: func(ctx context.Context, t *trial) error {
		return t.exec(ctx, `CREATE TABLE marked_outbox (
				seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, created_at timestamptz NOT NULL DEFAULT now(), sent_at timestamptz,
				id text NOT NULL, topic text NOT NULL, key bytea, headers bytea NOT NULL, payload bytea);
			CREATE INDEX ON marked_outbox (seq) WHERE sent_at IS NULL`)
	},
	add: func(ctx context.Context, _ *trial, tx pgx.Tx, events ...event) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"marked_outbox"}, []string{"id", "topic", "key", "headers", "payload"},
			pgx.CopyFromSlice(len(events), func(i int) ([]any, error) {
				e := events[i]
				return []any{e.id, e.topic, []byte(e.key), headers.Pack(e.headers), e.payload}, nil
			}))
		return err
	},
	start: func(ctx context.Context, t *trial) error {
		client, err := t.client()
		if err != nil {
			return err
		}
		t.background(ctx, func(ctx context.Context) error {
			for {
				var sent int
				err := pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) (err error) {
					sent, err = sendAndMark(ctx, tx, client)
					return err
				})
				if err != nil || sent == 0 && !pause.For(ctx, 10*time.Millisecond) {
					return err
				}
			}
		})
		return nil
	},
}

func sendAndMark(ctx context.Context, tx pgx.Tx, client *kgo.Client) (int, error) {
	rows, err := tx.Query(ctx, `SELECT seq, id, topic, key, headers, payload FROM marked_outbox
		WHERE sent_at IS NULL ORDER BY seq LIMIT 2000 FOR UPDATE SKIP LOCKED`)
	if err != nil {
		return 0, err
	}
	var (
		seqs                     []int64
		records                  []*kgo.Record
		seq                      int64
		topic                    string
		id, key, packed, payload []byte
	)
	_, err = pgx.ForEachRow(rows, []any{&seq, &id, &topic, &key, &packed, &payload}, func() error {
		r := &kgo.Record{Topic: topic, Key: key, Value: payload, Headers: make([]kgo.RecordHeader, 1, 4)}
		r.Headers[0] = kgo.RecordHeader{Key: millrace.HeaderID, Value: id}
		for name, value := range headers.All(packed) {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(name), Value: value})
		}
		seqs, records = append(seqs, seq), append(records, r)
		return nil
	})
	if err != nil || len(records) == 0 {
		return 0, err
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return 0, err
	}
	_, err = tx.Exec(ctx, `UPDATE marked_outbox SET sent_at = now() WHERE seq = ANY($1)`, seqs)
	return len(records), err
}
