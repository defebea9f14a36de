package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pause"
)

// These are the usual hand-written relays, tuned. They pack headers as Millrace
// does, so that no side pays for JSON. Each has one worker, since a second would
// reorder keys.
var (
	markingPoller = poller("Marking poller: FOR UPDATE SKIP LOCKED on a partial index, batches of 2,000, franz-go without linger, "+
		"then one UPDATE to mark the batch.",
		`ALTER TABLE polled_outbox ADD sent_at timestamptz; CREATE INDEX ON polled_outbox (seq) WHERE sent_at IS NULL`, sendAndMark)

	deletingPoller = poller("Deleting poller: under an advisory lock, one DELETE by row address returns the oldest 5,000 events, and commits "+
		"once franz-go has sent them, without linger. Its time includes its clean-up; Millrace's comes later.",
		``, deleteAndSend)
)

// poller calls step in one transaction after another. step returns how many events it sent.
func poller(settings, alterTable string, step func(context.Context, pgx.Tx, *kgo.Client) (int, error)) sender {
	return sender{
		settings: settings,
		table:    "polled_outbox",
		create: func(ctx context.Context, t *trial) error {
			return t.exec(ctx, `CREATE TABLE polled_outbox (
				seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, created_at timestamptz NOT NULL DEFAULT now(),
				id text NOT NULL, topic text NOT NULL, key bytea, headers bytea NOT NULL, payload bytea);`+alterTable)
		},
		add: func(ctx context.Context, _ *trial, tx pgx.Tx, events ...event) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"polled_outbox"}, []string{"id", "topic", "key", "headers", "payload"},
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
						sent, err = step(ctx, tx, client)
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
}

func sendAndMark(ctx context.Context, tx pgx.Tx, client *kgo.Client) (int, error) {
	seqs, err := sendRows(ctx, tx, client, `SELECT seq, id, topic, key, headers, payload FROM polled_outbox
		WHERE sent_at IS NULL ORDER BY seq LIMIT 2000 FOR UPDATE SKIP LOCKED`)
	if err != nil || len(seqs) == 0 {
		return 0, err
	}
	_, err = tx.Exec(ctx, `UPDATE polled_outbox SET sent_at = now() WHERE seq = ANY($1)`, seqs)
	return len(seqs), err
}

// deleteAndSend writes each row once. Locking it first would write it twice.
func deleteAndSend(ctx context.Context, tx pgx.Tx, client *kgo.Client) (int, error) {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(1)`); err != nil {
		return 0, err
	}
	seqs, err := sendRows(ctx, tx, client, `DELETE FROM polled_outbox
		WHERE ctid = ANY(ARRAY(SELECT ctid FROM polled_outbox ORDER BY seq LIMIT 5000))
		RETURNING seq, id, topic, key, headers, payload`)
	return len(seqs), err
}

// sendRows sends a statement's events in the order of their seqs, which it returns.
func sendRows(ctx context.Context, tx pgx.Tx, client *kgo.Client, sql string) ([]int64, error) {
	type polled struct {
		seq    int64
		record *kgo.Record
	}
	rows, err := tx.Query(ctx, sql)
	if err != nil {
		return nil, err
	}
	var (
		events                   []polled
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
		events = append(events, polled{seq, r})
		return nil
	})
	if err != nil || len(events) == 0 {
		return nil, err
	}
	// RETURNING promises no order.
	slices.SortFunc(events, func(a, b polled) int { return cmp.Compare(a.seq, b.seq) })
	seqs, records := make([]int64, len(events)), make([]*kgo.Record, len(events))
	for i, e := range events {
		seqs[i], records[i] = e.seq, e.record
	}
	return seqs, client.ProduceSync(ctx, records...).FirstErr()
}
