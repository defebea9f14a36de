//go:build unix

package main

import (
	"context"
	crand "crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// largeEvent is over the limit that the broker has while it refuses events.
const largeEvent = 20_000

// sideTopics take turns, which keeps the number of transactions down.
var sideTopics = []string{patchy, state}

var errChangedMind = errors.New("rolled back on purpose")

// write commits about p.Rate events a second. One transaction in 20 rolls back, and
// one in 100 stays open for seconds after adding its events.
func (p part) write(ctx context.Context, pool *pgxpool.Pool) error {
	sagas, err := saga.NewOrchestrator(pool, checkout.config, checkout.definition, trip)
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(p.Seed, 0))
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, 12)
	transact := func(work func(pgx.Tx) error) {
		linger, rollBack := time.Duration(random.IntN(10))*time.Millisecond, random.IntN(20) == 0
		if random.IntN(100) == 0 {
			linger = time.Duration(1+random.IntN(5)) * time.Second
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if err := work(tx); err != nil {
					return err
				}
				if pause.For(ctx, linger); rollBack {
					return errChangedMind
				}
				return nil
			})
			if err != nil {
				slog.Info("transaction did not commit, or is in doubt", "error", err)
			}
		})
	}

	perSecond := min(10, max(1, p.Rate/25))
	each := p.Rate / perSecond
	running.Go(func() { decideTrips(ctx, pool, sagas, time.Second/time.Duration(perSecond)) })
	for tick := time.Tick(time.Second / time.Duration(perSecond)); ctx.Err() == nil; <-tick {
		for _, share := range []struct {
			topic string
			n     int
		}{{bulk, each}, {growing, each / 25}, {single, each / 60}, {fragile, each / 100}, {sideTopics[random.IntN(2)], each / 50}} {
			k := keys[share.topic]
			n := min(max(share.n, 1), k.count())
			first := k.from + random.IntN(k.count()-n+1)
			transact(func(tx pgx.Tx) error { return addEvents(ctx, tx, share.topic, first, n, "SKIP LOCKED") })
		}
		if random.IntN(2) == 0 {
			transact(func(tx pgx.Tx) error {
				_, err := checkout.start(ctx, sagas, tx)
				return err
			})
		} else if random.IntN(2) == 0 {
			transact(func(tx pgx.Tx) error { return startTrip(ctx, sagas, tx) })
		}
	}
	return nil
}

// addEvents changes n keys, and records and announces each change. Ids are never
// seeded: one that came again could make a rolled-back event look committed.
func addEvents(ctx context.Context, tx pgx.Tx, topic string, first, n int, ifLocked string) error {
	rows, _ := tx.Query(ctx, `WITH changed AS (
			UPDATE sources SET turn = turn + 1
			WHERE key = ANY(ARRAY(SELECT key FROM sources WHERE key >= $2 AND key < $3 FOR UPDATE `+ifLocked+`)) RETURNING key, turn
		) INSERT INTO written SELECT $1, key, uuid_hash_extended(gen_random_uuid(), 0), turn FROM changed RETURNING key, id`, topic, first, first+n)
	events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (outbox.Event, error) {
		p := payload{At: time.Now()}
		if err := row.Scan(&p.Key, &p.ID); err != nil {
			return outbox.Event{}, err
		}
		if topic == single && p.ID%21 == 0 {
			p.Padding = make([]byte, largeEvent)
			crand.Read(p.Padding)
		}
		body, err := json.Marshal(p)
		return outbox.Event{Topic: topic, Key: strconv.Itoa(p.Key), Payload: body}, err
	})
	if err != nil {
		return err
	}
	return outbox.Writer{}.Add(ctx, tx, events...)
}
