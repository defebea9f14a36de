package outbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// RetryParked has the relay try the keys of the matching events now, in place of
// after its backoff, and returns how many matched. Each key is still sent in order,
// from its first parked event.
func (s *Store) RetryParked(ctx context.Context, filter ParkedFilter) (int, error) {
	return s.repair(ctx, "retry", filter, func(seqs []int64) (int, error) {
		err := s.takeTurn(ctx, func(b *pg.Batch) {
			b.Queue(`UPDATE {schema}.outbox_parked SET retry_at = least(retry_at, now()) WHERE seq = ANY(ARRAY(
				SELECT coalesce(`+firstOfKey("seq")+`, seq) FROM {schema}.outbox_parked e WHERE seq = ANY($1::bigint[])))`, seqs)
		})
		if err != nil {
			return 0, err
		}
		return len(seqs), nil
	})
}

// ErrInFlight is wrapped by the error for parked events that could not be discarded
// because the relay's attempt to send them did not end.
var ErrInFlight = errors.New("the relay is trying to send them; try again, or stop the relay first")

// DiscardParked deletes the matching events for good, and returns how many there
// were. The events behind them go on.
//
// It waits for an attempt that is under way to end, for up to 30 seconds. An event
// that gets through in that attempt is sent, and is not counted.
func (s *Store) DiscardParked(ctx context.Context, filter ParkedFilter) (int, error) {
	return s.repair(ctx, "discard", filter, func(seqs []int64) (total int, err error) {
		for began := time.Now(); ; {
			gone, left, err := s.discard(ctx, seqs)
			switch total += gone; {
			case err != nil || left == 0:
				return total, err
			case time.Since(began) > pg.Stalled:
				return total, fmt.Errorf("%d are left: %w", left, ErrInFlight)
			case !pause.For(ctx, 100*time.Millisecond):
				return total, ctx.Err()
			}
		}
	})
}

// mayBeInFlight holds for a parked event e that a leader may have in memory, where a
// delete would not stop it and later events of its key could overtake it. The leader
// reads a key only while its first event is due, and that stays due until the outcome
// is stored; the margin covers the time until this transaction commits. A new leader
// also reads again whatever the saved cursor has not passed.
var mayBeInFlight = `EXISTS (SELECT FROM {schema}.outbox_lease WHERE singleton AND expires_at > clock_timestamp())
	AND (coalesce(` + firstOfKey("retry_at") + `, retry_at) <= clock_timestamp() + interval '250 milliseconds'
		OR (SELECT e.seq > high OR gaps @> e.seq FROM ` + savedCursor + ` saved))`

// discard deletes from the log too, so that nothing can send the events later.
func (s *Store) discard(ctx context.Context, seqs []int64) (gone, left int, err error) {
	err = s.takeTurn(ctx, func(b *pg.Batch) {
		// The statement does not see its own deletions, so it leaves them out by name.
		b.Queue(`WITH gone AS (
				DELETE FROM {schema}.outbox_parked e WHERE seq = ANY($1::bigint[]) AND (`+mayBeInFlight+`) IS NOT TRUE RETURNING seq, topic, key
			), unlogged AS (
				DELETE FROM {schema}.outbox WHERE seq = ANY(ARRAY(SELECT seq FROM gone))
			), promoted AS (
				UPDATE {schema}.outbox_parked SET retry_at = coalesce(retry_at, now()) WHERE seq = ANY(ARRAY(
					SELECT (SELECT seq FROM {schema}.outbox_parked p WHERE p.topic = e.topic AND p.key = e.key AND p.seq <> ALL(e.seqs)
						ORDER BY p.topic, p.key, p.seq LIMIT 1)
					FROM (SELECT topic, key, array_agg(seq) AS seqs FROM gone GROUP BY topic, key) e))
			) SELECT count(*) FROM gone`, seqs).Scan(&gone)
		b.Queue(`SELECT count(*) FROM {schema}.outbox_parked WHERE seq = ANY($1::bigint[])`, seqs).Scan(&left)
	})
	if err != nil {
		return 0, 0, err
	}
	return gone, left, nil
}

// takeTurn commits changes to parked events in turn with the leader's, by locking the
// lease's row. If there is none it makes a lapsed one, for a new leader to wait on.
func (s *Store) takeTurn(ctx context.Context, change func(*pg.Batch)) error {
	b := s.schema.Begin()
	b.Queue(`INSERT INTO {schema}.outbox_lease (token, holder, expires_at) VALUES ('', '', '-infinity')
		ON CONFLICT (singleton) DO UPDATE SET token = '' WHERE false`)
	change(b)
	b.Queue(`DELETE FROM {schema}.outbox_lease WHERE singleton AND token = ''`)
	return b.Commit(ctx, s.db)
}

// repair goes from the newest event back, a page at a time. Going forward, discarding
// a key's first event would set the relay on the next before its own page came.
func (s *Store) repair(ctx context.Context, verb string, filter ParkedFilter, apply func(seqs []int64) (int, error)) (total int, err error) {
	if filter == (ParkedFilter{}) {
		return 0, fmt.Errorf("outbox: the filter is empty; set All to %s every parked event", verb)
	}
	for through := int64(math.MaxInt64); ; {
		var seqs []int64
		where, args := filter.where(0, through)
		b := s.schema.Snapshot()
		b.Queue(fmt.Sprintf(`SELECT ARRAY(SELECT seq FROM {schema}.outbox_parked WHERE %s ORDER BY seq DESC LIMIT %d)`, where, maxPage), args...).Scan(&seqs)
		if err = b.Commit(ctx, s.db); err == nil && len(seqs) > 0 {
			var n int
			n, err = apply(seqs)
			total, through = total+n, seqs[len(seqs)-1]-1
		}
		if err != nil {
			return total, fmt.Errorf("outbox: %s parked events: %w", verb, err)
		}
		if len(seqs) < maxPage {
			return total, nil
		}
	}
}
