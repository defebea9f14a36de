package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

func init() {
	ordered := standard(20_000)
	random := ordered.with(func(s *shape) { s.randomIDs = true })
	fullOrdered, fullRandom := besideClaims("ordered", ordered, 10_000_000), besideClaims("random", random, 10_000_000)
	register(group{name: "claims", rank: 55, optional: true, timeLimit: 8 * time.Minute, measures: []measure{
		{"10-million-ordered", perSecond, fullOrdered, consume("no claims, ordered ids", ourConsumer, ordered), atLeast(0.8)},
		{"10-million-random", perSecond, fullRandom, consume("no claims, random ids", ourConsumer, random), atLeast(0.8)},
		{"size-ordered", bytesPerRow, fullOrdered, nil, target{}},
		{"size-random", bytesPerRow, fullRandom, nil, target{}},
	}})
}

// besideClaims times a consumer that has handled many events before.
func besideClaims(ids string, shape shape, rows int) *side {
	consumer := consume("", ourConsumer, shape)
	settings := append([]string{"Claims: loaded with the indexes in place, which the sizes include."}, consumer.settings...)
	return &side{name: "10 million claims, " + ids + " ids", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		err := t.keep(ctx, "claims_"+ids, "processed_events", func() error { return t.loadClaims(ctx, t.size(rows), shape.randomIDs) })
		if err != nil {
			return nil, err
		}
		if err := t.settle(ctx, "processed_events"); err != nil {
			return nil, err
		}
		var size float64
		err = t.pool.QueryRow(ctx, `SELECT pg_total_relation_size(oid) / reltuples FROM pg_class WHERE oid = 'processed_events'::regclass`).Scan(&size)
		if err != nil {
			return nil, err
		}
		got, err := consumer.run(ctx, t)
		if err != nil {
			return nil, err
		}
		got[bytesPerRow] = size
		return got, nil
	}}
}

// loadClaims claims events of a day ago. Ordered ids have one loader, because two
// would leave the index's pages half full.
func (t *trial) loadClaims(ctx context.Context, rows int, randomIDs bool) error {
	id, loaders := `encode(int8send($5 + n) || int8send(hashint8extended(n, 0)), 'hex')`, 1
	if randomIDs {
		id, loaders = `encode(int8send(hashint8extended(n, $5)) || int8send(hashint8extended(n, 0)), 'hex')`, 2
	}
	insert := fmt.Sprintf(`INSERT INTO processed_events (consumer, handler, event_id, event_time, expires_at)
		SELECT $1::text, $2::text, %s::uuid::text, now() - interval '1 day', now() + interval '13 days'
		FROM generate_series($3::bigint, $4::bigint) n`, id)
	first := time.Now().Add(-24*time.Hour).UnixMilli() << 16

	const step = 50_000
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(loaders)
	for from := 0; from < rows; from += step {
		g.Go(func() error {
			return t.exec(ctx, insert, consumerName, handlerName(0), from, min(from+step, rows)-1, first)
		})
	}
	return g.Wait()
}
