package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/saga"
)

func init() {
	const million = 1_000_000
	stock := sagaRate(stockSagas, 3_000)
	ours, batched := sagaRate(ourSagas, 3_000), sagaRate(ourBatchedSagas, 4_000)
	relay := drain("relay, 150,000 events", ourOutbox, standard(150_000))
	register(group{name: "saga", rank: 65, measures: []measure{
		{"completed", perSecond, ours, stock, atLeast(2)},
		{"completed-batch", perSecond, batched, stock, atLeast(2)},
		{"single", p50, singleSaga(ourSagas), singleSaga(stockSagas), target{}},
		{"million-waiting", perSecond, sagaRate(ourSagas.besideWaiting(million), 3_000), ours, atLeast(0.9)},
		{"million-delayed-relay", perSecond, besideDelayed(relay, million), relay, atLeast(0.9)},
	}})
}

const (
	sagaSteps  = 3
	sagaWindow = 500

	sagaSettings = "Sagas: an orchestrator and three participants, each with its own schema, pool, relay and router. " +
		"Each step, and the saga's end, updates one row. The first tenth of the sagas is a warm-up, and has ended before the timing starts."
)

// order is a saga's data, and each of its commands.
type order struct {
	Number int    `json:"number"`
	Note   string `json:"note"`
}

// sagaKit is a way to run sagas: ours or a baseline.
type sagaKit struct {
	name     string
	settings []string
	sender   sender
	// orchestrate starts the orchestrator, which sends its commands to the topics.
	orchestrate func(ctx context.Context, s *service, topics []string) (sagaStarter, error)
	participate func(ctx context.Context, s *service, replyTopic string) error
	// completed counts the completed sagas.
	completed string
	// waiting is how many other sagas the orchestrator has.
	waiting int
}

type sagaStarter func(ctx context.Context, tx pgx.Tx, id string, o order) error

// sagaRun is a kit's services, running.
type sagaRun struct {
	kit  sagaKit
	home *service
	all  []*service
	// ahead has a token for each saga that is under way.
	ahead chan struct{}
	// ended gets a token as each saga reaches its last transaction.
	ended chan struct{}
	begin sagaStarter
}

func (k sagaKit) start(ctx context.Context, t *trial, sagas int) (*sagaRun, error) {
	w, err := t.workload(ctx, standard(sagas).with(func(s *shape) { s.topics, s.keyless = 1+sagaSteps, true }))
	if err != nil {
		return nil, err
	}
	r := &sagaRun{kit: k, ahead: make(chan struct{}, sagaWindow), ended: make(chan struct{}, w.events)}
	for i, topic := range w.topicNames {
		name := t.name + "_" + strconv.Itoa(i)
		if i == 0 && k.waiting > 0 {
			name, topic = keptSagas, keptSagas
		}
		s, err := t.service(ctx, name, w, topic, k.sender)
		if err != nil {
			return nil, err
		}
		r.all = append(r.all, s)
	}
	r.home = r.all[0]
	r.home.books.meter = t.meter(r.home.books.meter.warmUp, w.events)
	r.home.books.handled = func() {
		r.ended <- struct{}{}
		select {
		case <-r.ahead:
		default: // a saga that was never started, which the audit will report
		}
	}
	if r.begin, err = k.orchestrate(ctx, r.home, w.topicNames[1:]); err != nil {
		return nil, err
	}
	for _, s := range r.all[1:] {
		if err := k.participate(ctx, s, r.home.topic); err != nil {
			return nil, err
		}
	}
	for _, s := range r.all {
		if err := k.sender.start(ctx, s.trial); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *sagaRun) place(ctx context.Context, e event) error {
	select {
	case r.ahead <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return pgx.BeginFunc(ctx, r.home.pool, func(tx pgx.Tx) error {
		return r.begin(ctx, tx, e.id, order{e.number, string(e.payload[numberBytes:])})
	})
}

// run starts the sagas from..to, and waits until each has reached its last transaction.
func (r *sagaRun) run(ctx context.Context, from, to int) error {
	err := r.home.books.inParallel(ctx, writers, func(ctx context.Context, e event) error {
		if e.number < from || e.number >= to {
			return nil
		}
		return r.place(ctx, e)
	})
	if err != nil {
		return err
	}
	return await(ctx, to, func() (int, error) { return r.home.books.meter.done(), nil })
}

// audit fails unless every saga completed, with one effect in each service.
func (r *sagaRun) audit(ctx context.Context) error {
	for _, s := range r.all {
		if err := s.books.audit(ctx, s.trial); err != nil {
			return fmt.Errorf("service %s: %w", s.name, err)
		}
	}
	if r.kit.waiting > 0 {
		if err := r.home.expect(ctx, r.home.size(r.kit.waiting), countSagas(saga.Running)); err != nil {
			return err
		}
	}
	return r.home.expect(ctx, r.home.books.events, r.kit.completed)
}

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

func singleSaga(k sagaKit) *side {
	settings := append([]string{sagaSettings, "Single saga: 30, one after another, each from its first BEGIN until its last transaction has committed."}, k.settings...)
	return &side{name: k.name + ", one at a time", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		r, err := k.start(ctx, t, 30)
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
