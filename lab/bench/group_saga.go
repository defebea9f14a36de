package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

func init() {
	const million = 1_000_000
	stock, dbos := sagaRate(stockSagas, 2_000), sagaRate(dbosWorkflows, 2_000)
	ours, shared := sagaRate(ourSagas, 2_000), sagaRate(ourSharedSagas, 4_000)
	register(group{name: "saga", rank: 65, measures: []measure{
		{"remote-defaults", perSecond, ours, stock, atLeast(1.6)},
		{"remote-shared", perSecond, shared, stock, atLeast(4)},
		{"remote-shared-dbos", perSecond, shared, dbos, atLeast(2)},
		{"local-defaults-dbos", perSecond, sagaRate(ourLocalSagas, 4_000), dbos, atLeast(2)},
		{"local-shared-dbos", perSecond, sagaRate(ourSharedLocalSagas, 6_000), dbos, atLeast(4)},
	}})
	register(group{name: "saga-alone", rank: 66, measures: []measure{
		{"remote", p50, singleSaga(ourSagas, 30), singleSaga(stockSagas, 30), target{}},
		{"local-dbos", p50, singleSaga(ourLocalSagas, 100), singleSaga(dbosWorkflows, 100), atMost(1)},
		{"parallel-100ms", p50, singleSaga(ourParallelSagas, 10), nil, atMost(150)},
	}})
	waiting := ourSagas.besideWaiting(million)
	relay := drain("relay, 150,000 events", ourOutbox, standard(150_000))
	register(group{name: "saga-million", rank: 67, measures: []measure{
		{"waiting", perSecond, sagaRate(waiting, 2_000), ours, atLeast(0.9)},
		{"waiting-idle", idleCPU, idleSagas(waiting), idleSagas(ourSagas), target{}},
		{"delayed-relay", perSecond, besideDelayed(relay, million), relay, atLeast(0.9)},
	}})
}

const (
	sagaSteps  = 3
	sagaWindow = 500

	sagaSettings = "Sagas: an orchestrator and, for remote steps, three participants, each with its own schema, pool, relay and router. " +
		"Each of three steps, and the saga's end, updates one row. The first tenth of the sagas is a warm-up, and has ended before the timing starts."
)

func sagaRate(k sagaKit, sagas int) *side {
	settings := append([]string{sagaSettings, "Saga rate: 16 writers keep up to 500 sagas under way. It is timed from the first start to the last end."}, k.settings...)
	return &side{name: k.name + ", " + number(float64(sagas)) + " sagas", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		r, err := k.start(ctx, t, sagas)
		if err != nil {
			return nil, err
		}
		m := r.home.books.meter
		if err := r.run(ctx, 0, m.warmUp); err != nil {
			return nil, err
		}
		if err := r.run(ctx, m.warmUp, m.total); err != nil {
			return nil, err
		}
		got, err := m.wait(ctx)
		if err != nil {
			return nil, err
		}
		return got.rateAndCPU(), r.audit(ctx)
	}}
}

func singleSaga(k sagaKit, sagas int) *side {
	settings := append([]string{sagaSettings, "Single saga: one after another, each from its first BEGIN until its last update has committed."}, k.settings...)
	return &side{name: k.name + ", one at a time", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		r, err := k.start(ctx, t, sagas)
		if err != nil {
			return nil, err
		}
		var took []time.Duration
		for i := range r.home.books.events {
			began := time.Now()
			if err := r.place(ctx, r.home.books.event(i)); err != nil {
				return nil, err
			}
			select {
			case <-r.ended:
			case <-time.After(patience):
				return nil, fmt.Errorf("saga %d has not ended after %v", i, patience)
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
			// The lock waits for the commit, and the rollback spares it a flush of its own.
			if err := r.home.exec(ctx, fmt.Sprintf(`BEGIN; SELECT FROM accounts WHERE id = %d FOR SHARE; ROLLBACK`, r.home.books.accounts[i])); err != nil {
				return nil, err
			}
			if i >= r.home.books.meter.warmUp {
				took = append(took, time.Since(began))
			}
		}
		slices.Sort(took)
		return figures{p50: took[len(took)/2].Seconds() * 1000}, r.audit(ctx)
	}}
}

// idleSagas measures what the services use while no saga has anything to do.
func idleSagas(k sagaKit) *side {
	const rest = time.Second
	settings := append([]string{sagaSettings, "Idle: the CPU time of the four services, the broker and PostgreSQL, over the second after a few sagas have ended."}, k.settings...)
	return &side{name: k.name + ", idle", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		r, err := k.start(ctx, t, 10)
		if err != nil {
			return nil, err
		}
		if err := r.run(ctx, 0, r.home.books.events); err != nil {
			return nil, err
		}
		before := t.stack.cpuTime()
		pause.For(ctx, rest)
		after := t.stack.cpuTime()
		used := after.process - before.process + after.postgres - before.postgres
		return figures{idleCPU: 1000 * used.Seconds() / rest.Seconds()}, r.audit(ctx)
	}}
}

// besideDelayed adds events that fall due over the next month.
func besideDelayed(s *side, events int) *side {
	return &side{name: "relay beside a million delayed events", settings: s.settings, run: func(ctx context.Context, t *trial) (figures, error) {
		err := t.keep(ctx, "delayed", "outbox_delayed", func() error {
			return t.exec(ctx, `INSERT INTO outbox_delayed (deliver_at, id, topic, key, headers, payload)
				SELECT now() + interval '1 day' + n * interval '2 seconds', lpad(n::text, 36, '0'), 'reminders', n::text, '', $2
				FROM generate_series(1, $1::int) n`, t.size(events), text()[:256])
		})
		if err != nil {
			return nil, err
		}
		if err := t.settle(ctx, "outbox_delayed"); err != nil {
			return nil, err
		}
		got, err := s.run(ctx, t)
		if err != nil {
			return nil, err
		}
		return got, t.expect(ctx, t.size(events), `SELECT count(*) FROM outbox_delayed`)
	}}
}
