package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

var errDeposed = errors.New("the lease has lapsed or passed to another relay")

// errNoCursor follows a TRUNCATE or a copy of the schema without its rows. Carrying on
// would save no progress, and show no event as pending.
var errNoCursor = errors.New("the table outbox_cursor is empty")

// lease is the right to relay. It is a row and not a session's lock, so it works
// through PgBouncer, and each statement of the leader proves that it has it.
type lease struct {
	db       pg.DB
	schema   pg.Schema
	duration time.Duration
	token    string
}

func newLease(db pg.DB, schema pg.Schema, duration time.Duration) *lease {
	return &lease{db: db, schema: schema, duration: duration, token: rand.Text()}
}

// acquire takes the lease if it is free, and then returns the saved position.
// The token changes each time, so that a statement of an earlier term that is
// still on its way to the server is refused.
func (l *lease) acquire(ctx context.Context) (saved cursor.Position, ok bool, err error) {
	host, _ := os.Hostname()
	token := rand.Text()
	var taken int64
	var found bool
	b := l.schema.Begin()
	b.Queue(`INSERT INTO {schema}.outbox_lease AS lease (token, holder, expires_at)
		SELECT $2, $3, clock_timestamp() + $4::interval
		WHERE NOT EXISTS (SELECT FROM {schema}.outbox_lease WHERE token <> $1 AND expires_at > clock_timestamp())
		ON CONFLICT (singleton) DO UPDATE SET token = excluded.token, holder = excluded.holder, expires_at = excluded.expires_at
		WHERE lease.token = $1 OR lease.expires_at <= clock_timestamp()`,
		l.token, token, fmt.Sprintf("%s, process %d", host, os.Getpid()), l.duration).Count(&taken)
	b.Queue(`SELECT high, lower(gap), upper(gap)
		FROM `+eventlog.SavedCursor+` saved LEFT JOIN unnest(gaps) gap ON true
		WHERE EXISTS (SELECT FROM {schema}.outbox_lease WHERE token = $1) ORDER BY 2`, token,
	).Each(func(row pg.Row) error {
		var from, to *int64
		found = true
		err := row.Scan(&saved.High, &from, &to)
		if from != nil && to != nil {
			saved.Gaps = append(saved.Gaps, cursor.Gap{From: *from, To: *to})
		}
		return err
	})
	if err := b.Commit(ctx, l.db); err != nil || taken == 0 {
		return cursor.Position{}, false, err
	}
	l.token = token
	if !found {
		return cursor.Position{}, false, errors.Join(l.release(ctx), l.noCursor())
	}
	return saved, true, nil
}

func (l *lease) noCursor() error {
	return fmt.Errorf(l.schema.SQL(`%w; to send every retained event again, run: INSERT INTO {schema}.outbox_cursor VALUES (0, '{}')`), errNoCursor)
}

// keep renews the lease until ctx ends. It calls depose before the lease can
// lapse, by this machine's clock and even if a renewal never returns.
func (l *lease) keep(ctx context.Context, acquiredAt time.Time, depose func(error)) {
	safe := l.duration - l.duration/5
	lapse := time.AfterFunc(safe-time.Since(acquiredAt), func() { depose(errDeposed) })
	defer lapse.Stop()
	for pause.For(ctx, l.duration/5) {
		started := time.Now()
		b := l.schema.Begin()
		b.Queue(`UPDATE {schema}.outbox_lease SET expires_at = clock_timestamp() + $2::interval WHERE token = $1`, l.token, l.duration)
		l.check(b)
		if err := b.Commit(ctx, l.db); err != nil {
			depose(fmt.Errorf("renew the lease: %w", err))
			return
		}
		lapse.Reset(safe - time.Since(started))
	}
}

const releaseLease = `DELETE FROM {schema}.outbox_lease WHERE token = $1`

// release lets a standby take over without waiting.
func (l *lease) release(ctx context.Context) error {
	b := l.schema.Begin()
	b.Queue(releaseLease, l.token)
	return b.Commit(ctx, l.db)
}

// check makes a batch that reads fail unless this relay has the lease.
func (l *lease) check(b *pg.Batch) {
	b.Queue(`SELECT {schema}.outbox_require_lease(EXISTS (SELECT FROM {schema}.outbox_lease WHERE token = $1))`, l.token)
}

// begin starts a batch that writes. It commits only while this relay has the
// lease, and such batches take turns.
func (l *lease) begin() *pg.Batch {
	b := l.schema.Begin()
	b.Queue(`SELECT {schema}.outbox_require_lease(EXISTS (SELECT FROM {schema}.outbox_lease WHERE token = $1 FOR UPDATE))`, l.token)
	return b
}

// save stores the position.
func (l *lease) save(ctx context.Context, p cursor.Position) error {
	return l.commitWithPosition(ctx, l.begin(), p)
}

// saveAndRelease does both in one transaction. Between two, an earlier save that was
// cancelled on its way could still commit, and move the cursor back.
func (l *lease) saveAndRelease(ctx context.Context, p cursor.Position) error {
	b := l.begin()
	b.Queue(releaseLease, l.token)
	return l.commitWithPosition(ctx, b, p)
}

// commitWithPosition finds the cursor's row through its index, past the old
// versions that someone's long snapshot keeps alive.
func (l *lease) commitWithPosition(ctx context.Context, b *pg.Batch, p cursor.Position) error {
	from, to := cursor.Bounds(p.Gaps)
	var saved int64
	b.Queue(`UPDATE {schema}.outbox_cursor
		SET high = $1, gaps = (SELECT coalesce(range_agg(int8range(lo, hi)), '{}') FROM unnest($2::bigint[], $3::bigint[]) gap(lo, hi))
		WHERE high = (SELECT max(high) FROM {schema}.outbox_cursor)`, p.High, from, to).Count(&saved)
	if err := b.Commit(ctx, l.db); err != nil {
		return fmt.Errorf("save the cursor: %w", err)
	}
	if saved == 0 {
		return l.noCursor()
	}
	return nil
}
