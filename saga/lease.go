package saga

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// A handler that has a transaction of its own starts with no connection, so no row lock can
// keep an undo from running beside its action. It holds a lease on the step's row instead,
// which it renews while it runs and gives up with its COMMIT.
const (
	// leaseTerm is how long a step stays held after its holder's process has died.
	leaseTerm    = 10 * time.Second
	maxLeaseTerm = 5 * time.Minute
)

var leaseBackoff = pause.Backoff{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond}

var errLeaseLost = fmt.Errorf("saga: the lease on the step could not be renewed: %w", pg.ErrRaced)

// lease is one command's hold on a step.
type lease struct {
	key     uuid.UUID
	holder  int64
	expires time.Time
	term    time.Duration
	// found is the step as it was when the lease was taken, at dbTime by the database's
	// clock. askedAt is a little before that, by this process's.
	found           stepRecord
	dbTime, askedAt time.Time
	grantedAt       time.Time
}

// newLease returns a lease that is yet to be taken, or the earlier one of the same delivery.
//
// Above read committed, a lease that is written while the handler's transaction is open
// makes that transaction fail. So a run after the first keeps a lease that is fresh and
// long, and otherwise doubles the term, until the handler fits between two renewals.
func (ls *leases) newLease(c *command, earlier *lease) (l *lease, held bool) {
	if earlier == nil {
		return &lease{key: c.key, holder: rand.Int64(), expires: c.expires, term: ls.term}, false
	}
	if earlier.term > ls.term && time.Since(earlier.askedAt) < earlier.term/10 {
		return earlier, true
	}
	return &lease{key: c.key, holder: earlier.holder, expires: c.expires, term: min(2*earlier.term, maxLeaseTerm)}, false
}

// now is the database's time.
func (l *lease) now() time.Time { return l.dbTime.Add(time.Since(l.grantedAt)) }

// leases takes the leases of all commands that are waiting in one transaction.
type leases struct {
	db     pg.DB
	schema pg.Schema
	term   time.Duration

	mu      sync.Mutex
	waiting []*leaseRequest
	sending bool
}

type leaseRequest struct {
	// lease is a copy, since its caller may stop waiting.
	lease   lease
	granted bool
	done    chan error
}

// take waits until nobody else holds the step, and through an outage of the database.
func (ls *leases) take(ctx context.Context, l *lease) error {
	alone := false
	for tries := 1; ; tries++ {
		r := &leaseRequest{lease: *l, done: make(chan error, 1)}
		if alone {
			r.done <- ls.ask(ctx, []*leaseRequest{r})
		} else {
			ls.enqueue(r)
		}
		var err error
		select {
		case err = <-r.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		passes := pg.State(err) == "" || pg.Unavailable(err) || pg.TimedOut(err) || pg.Conflict(err)
		switch {
		case err == nil && r.granted:
			*l = r.lease
			return nil
		case !passes || pg.Closed(err):
			return fmt.Errorf("saga: take the lease on the step: %w", err)
		}
		// One of the rows may be locked for long, by a batch or by an older release.
		alone = pg.TimedOut(err)
		if !pause.For(ctx, leaseBackoff.After(tries)) {
			return context.Cause(ctx)
		}
	}
}

func (ls *leases) enqueue(r *leaseRequest) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.waiting = append(ls.waiting, r)
	if !ls.sending {
		ls.sending = true
		go ls.sendAll()
	}
}

func (ls *leases) sendAll() {
	for {
		ls.mu.Lock()
		requests := ls.waiting
		ls.waiting, ls.sending = nil, len(requests) > 0
		ls.mu.Unlock()
		if len(requests) == 0 {
			return
		}
		err := ls.ask(context.Background(), requests)
		for _, r := range requests {
			r.done <- err
		}
	}
}

// ask grants the requests whose steps are free. Of several for one step, it asks for one.
func (ls *leases) ask(ctx context.Context, requests []*leaseRequest) error {
	byKey := func(r *leaseRequest, key uuid.UUID) int { return bytes.Compare(r.lease.key[:], key[:]) }
	requests = slices.SortedFunc(slices.Values(requests), func(a, b *leaseRequest) int { return byKey(a, b.lease.key) })
	requests = slices.CompactFunc(requests, func(a, b *leaseRequest) bool { return a.lease.key == b.lease.key })

	n := len(requests)
	keys, expiries, holders, terms := make([]string, n), make([]*time.Time, n), make([]int64, n), make([]int64, n)
	for i, r := range requests {
		keys[i], expiries[i], holders[i], terms[i] = r.lease.key.String(), &r.lease.expires, r.lease.holder, r.lease.term.Milliseconds()
		r.lease.askedAt = time.Now()
	}
	b := ls.schema.Begin()
	b.Queue(`SET LOCAL lock_timeout = '250ms'`)
	b.Queue(`INSERT INTO {schema}.saga_steps AS s (key, state, visits, expires_at, holder, held_until)
		SELECT key::uuid, 'open', 0, expires, holder, clock_timestamp() + term * interval '1 millisecond'
		FROM unnest($1::text[], $2::timestamptz[], $3::bigint[], $4::bigint[]) c(key, expires, holder, term)
		ON CONFLICT (key) DO UPDATE SET visits = 0, expires_at = greatest(s.expires_at, excluded.expires_at),
			holder = excluded.holder, held_until = excluded.held_until
		WHERE s.holder IS NULL OR s.holder = excluded.holder OR s.held_until < clock_timestamp()
		RETURNING key::text, state, result, coalesce(rejected, ''), clock_timestamp()`, keys, expiries, holders, terms).Each(func(row pg.Row) error {
		var key uuid.UUID
		var found stepRecord
		var now time.Time
		if err := row.Scan(&key, (*string)(&found.state), &found.result, &found.rejected, &now); err != nil {
			return err
		}
		i, _ := slices.BinarySearchFunc(requests, key, byKey)
		r := requests[i]
		r.granted, r.lease.found, r.lease.dbTime, r.lease.grantedAt = true, found, now, time.Now()
		return nil
	})
	return b.Commit(ctx, ls.db)
}

// keep renews a lease until stop is called. The context ends before the lease can lapse.
func (ls *leases) keep(ctx context.Context, l *lease) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	renewer := time.AfterFunc(l.term/3-time.Since(l.askedAt), func() {
		for renewedAt := l.askedAt; pause.For(ctx, l.term/3-time.Since(renewedAt)); {
			askedAt := time.Now()
			if !ls.renew(ctx, l, renewedAt.Add(l.term*9/10)) {
				cancel(errLeaseLost)
			}
			renewedAt = askedAt
		}
	})
	return ctx, func() {
		renewer.Stop()
		cancel(nil)
	}
}

// renew reports false if the lease has passed to another, or could not be renewed by the deadline.
func (ls *leases) renew(ctx context.Context, l *lease, deadline time.Time) bool {
	// Ending a statement's context closes its connection, which a handler's end is no reason for.
	inTime, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for tries := 1; ; tries++ {
		var rows int64
		b := ls.schema.Begin()
		b.Queue(`UPDATE {schema}.saga_steps SET held_until = clock_timestamp() + $3::interval WHERE key = $1::text::uuid AND holder = $2`,
			l.key.String(), l.holder, l.term).Count(&rows)
		if b.Commit(inTime, ls.db) == nil {
			return rows > 0
		}
		if ctx.Err() != nil || !pause.For(inTime, leaseBackoff.After(tries)) {
			return false
		}
	}
}

// commit returns the statement that stores the step and gives up the lease. It fails the
// transaction if the lease has passed to another. Unlike an UPDATE, it has no plan that
// could scan the table.
func (l *lease) commit(schema pg.Schema, step stepRecord) *pg.Statement {
	return statement(schema, `INSERT INTO {schema}.saga_steps AS s (key, state, result, rejected, expires_at)
		VALUES ($1::text::uuid, $2, $3, nullif($4, ''), $5)
		ON CONFLICT (key) DO UPDATE SET state = excluded.state, result = excluded.result, rejected = excluded.rejected,
			holder = NULL, held_until = NULL, visits = CASE WHEN s.holder = $6 THEN 1 ELSE {schema}.saga_step_lost() END`,
		l.key.String(), string(step.state), step.result, step.rejected, l.expires, l.holder)
}

// release adds to b the statement that gives up the lease and changes nothing else.
func (l *lease) release(b *pg.Batch) {
	b.Queue(`UPDATE {schema}.saga_steps SET holder = NULL, held_until = NULL, visits = 1 WHERE key = $1::text::uuid AND holder = $2`,
		l.key.String(), l.holder)
}
