package outbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/millrace-go/millrace/internal/discards"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// ParkedSelection is the events that matched a filter when [Store.SelectParked] was called. Its repairs touch
// no others, whatever is parked or comes to match later, so a person can be asked about it first.
type ParkedSelection struct {
	// Progress, if set, is called during a repair with the number of events that are done with.
	Progress func(done int)
	// By names the person who discards, for a search to show. If it is empty, the database user is named.
	By string

	store *Store
	// seqs are newest first. If the oldest were discarded first, the relay would send
	// the next event of its key before that one's turn came.
	seqs []int64
}

// SelectParked notes which parked events match now. It keeps 8 bytes of each in memory.
func (s *Store) SelectParked(ctx context.Context, filter ParkedFilter) (*ParkedSelection, error) {
	if filter == (ParkedFilter{}) {
		return nil, errors.New("outbox: the filter is empty; set All to repair every parked event")
	}
	selected := &ParkedSelection{store: s}
	for through := int64(math.MaxInt64); ; {
		var seqs []int64
		where := filter.where(0, through)
		limit := where.Arg(listing.MaxLimit)
		b := s.schema.Snapshot()
		b.Queue(`SELECT ARRAY(SELECT seq FROM {schema}.outbox_parked WHERE `+where.SQL()+` ORDER BY seq DESC LIMIT `+limit+`)`, where.Args...).Scan(&seqs)
		if err := b.Commit(ctx, s.db); err != nil {
			return nil, fmt.Errorf("outbox: select parked events: %w", err)
		}
		selected.seqs = append(selected.seqs, seqs...)
		if len(seqs) < listing.MaxLimit {
			return selected, nil
		}
		through = seqs[len(seqs)-1] - 1
	}
}

// Len returns how many events were selected.
func (p *ParkedSelection) Len() int { return len(p.seqs) }

// Fingerprint is the same for two selections only if they have the same events. A web page sends it
// along with its question, and compares it with that of a new selection when the answer comes.
func (p *ParkedSelection) Fingerprint() string { return listing.Fingerprint(p.seqs) }

// Retry is [Store.RetryParked] for those of the selected events that are still parked.
func (p *ParkedSelection) Retry(ctx context.Context) (int, error) {
	return p.repair(ctx, "retry", p.store.retry)
}

// Discard is [Store.DiscardParked] for those of the selected events that are still parked.
func (p *ParkedSelection) Discard(ctx context.Context) (int, error) {
	return p.repair(ctx, "discard", func(ctx context.Context, seqs []int64) (int, error) {
		return p.store.discardWhenIdle(ctx, seqs, p.By)
	})
}

func (p *ParkedSelection) repair(ctx context.Context, verb string, apply func(context.Context, []int64) (int, error)) (int, error) {
	changed, err := listing.Repair(p.seqs, listing.MaxLimit, p.Progress, func(seqs []int64) (int, error) { return apply(ctx, seqs) })
	if err != nil {
		return changed, fmt.Errorf("outbox: %s parked events: %w", verb, err)
	}
	return changed, nil
}

// RetryParked has the relay try the keys of the matching events now, in place of
// after its backoff, and returns how many matched. Each key is still sent in order,
// from its first parked event.
func (s *Store) RetryParked(ctx context.Context, filter ParkedFilter) (int, error) {
	selected, err := s.SelectParked(ctx, filter)
	if err != nil {
		return 0, err
	}
	return selected.Retry(ctx)
}

const countSelected = `SELECT count(*) FROM {schema}.outbox_parked WHERE seq = ANY($1::bigint[])`

func (s *Store) retry(ctx context.Context, seqs []int64) (stillParked int, err error) {
	err = s.takeTurn(ctx, func(b *pg.Batch) {
		b.Queue(`UPDATE {schema}.outbox_parked SET retry_at = least(retry_at, now()) WHERE waits_for IS NULL AND seq = ANY(ARRAY(
			SELECT coalesce(`+firstOfKey("seq")+`, seq) FROM {schema}.outbox_parked e WHERE seq = ANY($1::bigint[])))`, seqs)
		b.Queue(countSelected, seqs).Scan(&stillParked)
	})
	if err != nil {
		return 0, err
	}
	return stillParked, nil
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
	selected, err := s.SelectParked(ctx, filter)
	if err != nil {
		return 0, err
	}
	return selected.Discard(ctx)
}

// discardWhenIdle repeats discard until the relay has let go of every one of the events.
func (s *Store) discardWhenIdle(ctx context.Context, seqs []int64, by string) (total int, err error) {
	for began := time.Now(); ; {
		gone, left, err := s.discard(ctx, seqs, by)
		total += gone
		switch {
		case err != nil || left == 0:
			return total, err
		case time.Since(began) > pg.Stalled:
			return total, fmt.Errorf("%d are left: %w", left, ErrInFlight)
		case !pause.For(ctx, 100*time.Millisecond):
			return total, ctx.Err()
		}
	}
}

// mayBeInFlight holds for a parked event e that a leader may have in memory, where a
// delete would not stop it and later events of its key could overtake it. The leader
// reads a key only while its first event is due, and that stays due until the outcome
// is stored; the margin covers the time until this transaction commits. A new leader
// also reads again whatever the saved cursor has not passed, and any event that waits for
// a partition can be on its way.
var mayBeInFlight = `EXISTS (SELECT FROM {schema}.outbox_lease WHERE singleton AND expires_at > clock_timestamp())
	AND (e.waits_for IS NOT NULL OR coalesce(` + firstOfKey("retry_at") + `, retry_at) <= clock_timestamp() + interval '250 milliseconds'
		OR (SELECT e.seq > high OR gaps @> e.seq FROM ` + eventlog.SavedCursor + ` saved))`

// discard deletes from the log too, so that nothing can send the events later.
func (s *Store) discard(ctx context.Context, seqs []int64, by string) (gone, left int, err error) {
	err = s.takeTurn(ctx, func(b *pg.Batch) {
		discards.Prune(b)
		// The statement does not see its own deletions, so it leaves them out by name.
		b.Queue(`WITH gone AS (
				DELETE FROM {schema}.outbox_parked e WHERE seq = ANY($1::bigint[]) AND (`+mayBeInFlight+`) IS NOT TRUE RETURNING seq, id, topic, key, error
			), recorded AS (
				`+discards.Insert(`SELECT '', '', topic, id, key, error, now() + interval '30 days' FROM gone`, "$2")+`
			), unlogged AS (
				DELETE FROM {schema}.outbox WHERE seq = ANY(ARRAY(SELECT seq FROM gone))
			), promoted AS (
				UPDATE {schema}.outbox_parked SET retry_at = coalesce(retry_at, now()) WHERE seq = ANY(ARRAY(
					SELECT (SELECT seq FROM {schema}.outbox_parked p WHERE p.topic = e.topic AND p.key = e.key AND p.seq <> ALL(e.seqs)
						ORDER BY p.topic, p.key, p.seq LIMIT 1)
					FROM (SELECT topic, key, array_agg(seq) AS seqs FROM gone GROUP BY topic, key) e))
			) SELECT count(*) FROM gone`, seqs, pg.Text(by)).Scan(&gone)
		b.Queue(countSelected, seqs).Scan(&left)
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
