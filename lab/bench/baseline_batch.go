package main

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
)

const tunedBatchSize = 500

var tunedBatchConsumer = consumer{
	settings: "Tuned batch baseline: franz-go in a consumer group and pgx, with no router. Partitions run side by side. " +
		"A transaction has 500 records, one INSERT that claims them and one UPDATE. It has no answer to a bad message.",
	route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, _ *message.Router, a *accounts) error {
		if err := t.exec(ctx, createStockClaims); err != nil {
			return err
		}
		client, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.DisableClientMetrics(),
			kgo.ConsumerGroup(a.topicNames[0]), kgo.ConsumeTopics(a.topicNames...), kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll())
		if err != nil {
			return err
		}
		t.background(ctx, func(ctx context.Context) error {
			defer client.CloseAllowingRebalance()
			for {
				if err := pollAndApply(ctx, client, pool, a); err != nil {
					return err
				}
			}
		})
		return nil
	},
}

// pollAndApply works through one poll, while the client fetches the next.
func pollAndApply(ctx context.Context, client *kgo.Client, pool *pgxpool.Pool, a *accounts) error {
	fetches := client.PollFetches(ctx)
	defer client.AllowRebalance()
	if err := fetches.Err(); err != nil {
		return err
	}
	var partitions errgroup.Group
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		partitions.Go(func() error {
			for records := range slices.Chunk(p.Records, tunedBatchSize) {
				err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return claimAndApply(ctx, tx, a, records) })
				if err != nil {
					return err
				}
				client.MarkCommitRecords(records[len(records)-1])
			}
			return nil
		})
	})
	return partitions.Wait()
}

func claimAndApply(ctx context.Context, tx pgx.Tx, a *accounts, records []*kgo.Record) error {
	ids := make([]string, len(records))
	for i, r := range records {
		for _, h := range r.Headers {
			if h.Key == millrace.HeaderID {
				ids[i] = string(h.Value)
			}
		}
	}
	// The answer is one row, which is NULL unless some of the records are repeats.
	var repeats []int32
	err := tx.QueryRow(ctx, `WITH claimed AS (
			INSERT INTO claims (consumer, event_id) SELECT $1, unnest($2::text[]) ON CONFLICT DO NOTHING RETURNING event_id)
		SELECT CASE WHEN count(*) < cardinality($2) THEN ARRAY(
			SELECT n::int - 1 FROM unnest($2) WITH ORDINALITY e(id, n)
			WHERE n > array_position($2, id) OR id NOT IN (SELECT event_id FROM claimed)) END
		FROM claimed`, consumerName, ids).Scan(&repeats)
	if err != nil {
		return err
	}
	numbers := make([]int32, 0, len(records))
	for i, r := range records {
		if !slices.Contains(repeats, int32(i)) {
			numbers = append(numbers, int32(numberOf(r.Value)))
		}
	}
	return a.creditAll(ctx, tx, numbers)
}
