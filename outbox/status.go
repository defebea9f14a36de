package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// Status is where the outbox stands. It comes from the tables, so it is as true
// without a relay as with one. Times are by the database's clock, and are zero
// where there is nothing to date.
type Status struct {
	// At is when it was read.
	At time.Time `json:"-"`

	// Pending counts the committed events that are neither sent nor parked. Over
	// 50,000 it is estimated from their positions, which counts rollbacks too.
	Pending          int64 `json:"pending"`
	PendingEstimated bool  `json:"pending_estimated"`
	// OldestPending is when the first of them joined the log.
	OldestPending time.Time `json:"oldest_pending_at,omitzero"`

	// Parked counts the events that the broker refused or whose partition is down, and those behind them.
	// It and the next two counts stop at 50,000, and then say that they are capped.
	Parked       int64     `json:"parked"`
	ParkedCapped bool      `json:"parked_capped"`
	OldestParked time.Time `json:"oldest_parked_at,omitzero"`

	// Delayed counts the events that have yet to join the log, and Overdue those of
	// them that fell due more than a second ago.
	Delayed       int64     `json:"delayed"`
	DelayedCapped bool      `json:"delayed_capped"`
	Overdue       int64     `json:"overdue"`
	OverdueCapped bool      `json:"overdue_capped"`
	OldestOverdue time.Time `json:"oldest_overdue_at,omitzero"`

	// Cursor is the highest position that a relay has passed.
	Cursor int64 `json:"cursor"`
	// Gaps counts the ranges below Cursor that an open transaction may still fill.
	Gaps int64 `json:"gaps"`
	// OldestGap is when the event that follows the first of them was added.
	OldestGap time.Time `json:"oldest_gap_at,omitzero"`

	// Leader is nil if no relay holds the lease.
	Leader *Leader `json:"leader"`
}

// Leader is the relay that holds the lease.
type Leader struct {
	// Holder is its host name and process id.
	Holder    string    `json:"holder"`
	ExpiresAt time.Time `json:"expires_at"`
}

const (
	countUpTo = 50_000
	gapsUpTo  = 1000
)

// Status returns the backlog and the leader. It reads a bounded number of rows, however many there are.
func (s *Store) Status(ctx context.Context) (Status, error) {
	var st Status
	var gap, parked, overdue *time.Time
	var counted, last, inGaps int64
	b := s.schema.Snapshot()
	b.Queue(`SELECT now(), high, (SELECT count(*) FROM unnest(gaps)), (SELECT coalesce(max(seq), 0) FROM {schema}.outbox),
			(SELECT count(*) FROM (SELECT FROM {schema}.outbox WHERE seq > high ORDER BY seq LIMIT $1) o),
			(SELECT count(*) FROM (SELECT FROM (SELECT unnest(gaps) AS gap LIMIT $2) g,
				LATERAL (SELECT FROM {schema}.outbox WHERE seq >= lower(gap) AND seq < upper(gap) OFFSET 0) o LIMIT $1) o),
			(SELECT created_at FROM {schema}.outbox WHERE seq > lower(gaps) ORDER BY seq LIMIT 1)
		FROM `+eventlog.SavedCursor+` saved`, countUpTo+1, gapsUpTo,
	).Scan(&st.At, &st.Cursor, &st.Gaps, &last, &counted, &inGaps, &gap)
	b.Queue(`SELECT created_at, `+resentMark+` FROM `+eventlog.SavedCursor+` saved,
		LATERAL ((SELECT unnest(gaps) AS unsent LIMIT $1) UNION ALL SELECT int8range(high + 1, 9223372036854775807)) g,
		LATERAL (SELECT created_at, headers FROM {schema}.outbox WHERE seq >= lower(unsent) AND seq < upper(unsent) ORDER BY seq LIMIT 1) o`, gapsUpTo,
	).Each(func(row pg.Row) error {
		var joined time.Time
		var mark []byte
		err := row.Scan(&joined, &mark)
		if resent := resentAt(joined, mark); !resent.IsZero() {
			joined = resent
		}
		if st.OldestPending.IsZero() || joined.Before(st.OldestPending) {
			st.OldestPending = joined
		}
		return err
	})
	b.Queue(`SELECT (SELECT count(*) FROM (SELECT FROM {schema}.outbox_parked ORDER BY seq LIMIT $1) p),
			(SELECT parked_at FROM {schema}.outbox_parked ORDER BY seq LIMIT 1)`, countUpTo+1).Scan(&st.Parked, &parked)
	b.Queue(`SELECT count(*), count(*) FILTER (WHERE late), min(deliver_at) FILTER (WHERE late)
		FROM (SELECT deliver_at, deliver_at < now() - interval '1 second' AS late
			FROM {schema}.outbox_delayed ORDER BY deliver_at LIMIT $1) d`, countUpTo+1).Scan(&st.Delayed, &st.Overdue, &overdue)
	b.Queue(`SELECT holder, expires_at FROM {schema}.outbox_lease WHERE singleton AND expires_at > now()`).Each(func(row pg.Row) error {
		st.Leader = &Leader{}
		return row.Scan(&st.Leader.Holder, &st.Leader.ExpiresAt)
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return Status{}, fmt.Errorf("outbox: read the status: %w", err)
	}
	if counted > countUpTo {
		counted = last - st.Cursor
	}
	st.Pending, st.PendingEstimated = counted+inGaps, counted+inGaps > countUpTo || st.Gaps > gapsUpTo
	st.Parked, st.ParkedCapped = capped(st.Parked)
	st.Delayed, st.DelayedCapped = capped(st.Delayed)
	st.Overdue, st.OverdueCapped = capped(st.Overdue)
	st.OldestGap, st.OldestParked, st.OldestOverdue = orZero(gap), orZero(parked), orZero(overdue)
	return st, nil
}

func capped(n int64) (int64, bool) { return min(n, countUpTo), n > countUpTo }

func orZero(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return *t
}
