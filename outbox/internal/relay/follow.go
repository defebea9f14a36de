package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
	"github.com/millrace-go/millrace/outbox/internal/wal"
)

// standbyWait is how long a commit that no snapshot sees yet may hold back those
// behind it. After that they are read from the table, where it holds back nothing.
const standbyWait = time.Second

var errInvisible = errors.New("a commit is not visible; it may be waiting for a synchronous standby")

// follower reads the log from a stream, into the cursor of a poller.
type follower struct {
	*poller
	stream *wal.Stream
	// next grows until the sender takes it. While nextPending is set, the cursor
	// has passed what is in it, so it must be sent even if the stream ends.
	next        step
	nextPending bool
	// events counts those that came from the stream.
	events int64
	// highBefore is the cursor's high as of the last look at the gaps.
	highBefore int64
}

// run sends steps until the stream ends, and then returns nil, or until ctx ends
// or the database fails.
func (f *follower) run(ctx context.Context, steps chan<- step) error {
	tidy := time.NewTicker(surveyEvery)
	defer tidy.Stop()
	arrived, ended, tick := f.stream.Arrived(), f.stream.Done(), tidy.C
	for f.nextPending || ended != nil {
		var out chan<- step
		if f.nextPending {
			out = steps
		}
		var err error
		select {
		case out <- f.next:
			f.next, f.nextPending = step{}, false
			if ended != nil {
				arrived = f.stream.Arrived()
			}
		case <-arrived:
			if events, ok := f.stream.Take(&f.next.Page); ok {
				err = f.admit(ctx, events)
			} else {
				arrived = nil
			}
		case <-tick:
			err = f.closeGaps(ctx)
		case <-ended:
			arrived, ended, tick = nil, nil, nil
		case <-ctx.Done():
			err = ctx.Err()
		}
		if errors.Is(err, errInvisible) || errors.Is(err, wal.ErrSetupChanged) {
			// What was taken is dropped, so nothing that came after it may be admitted.
			f.stream.End(err)
			arrived, ended, tick = nil, nil, nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// admit adds streamed events to the next step, apart from those that were
// already read from the table.
func (f *follower) admit(ctx context.Context, events wal.Arrival) error {
	fresh := events.Page
	if slices.ContainsFunc(events.Seqs, f.cursor.Has) {
		fresh = eventlog.Page{}
		for i, seq := range events.Seqs {
			if !f.cursor.Has(seq) {
				fresh.Add(seq, events.Records[i])
			}
		}
	}
	if len(fresh.Seqs) == 0 {
		return nil
	}
	if err := f.awaitVisible(ctx, events.XIDs); err != nil {
		return err
	}
	f.cursor.Advance(slices.Sorted(slices.Values(fresh.Seqs)), false)
	if len(f.next.Seqs) > 0 {
		fresh = eventlog.Page{Seqs: append(f.next.Seqs, fresh.Seqs...), Records: append(f.next.Records, fresh.Records...), Bytes: f.next.Bytes + fresh.Bytes}
	}
	f.events += int64(len(fresh.Seqs) - len(f.next.Seqs))
	f.next, f.nextPending = step{fresh, f.cursor.Position}, true
	return nil
}

// awaitVisible returns once a snapshot sees the transactions and a synchronous standby
// has them: the WAL shows a commit that a failover could still take back. The same snapshot
// proves the lease, and that the publication has let every earlier event through.
func (f *follower) awaitVisible(ctx context.Context, xids []uint32) error {
	for started := time.Now(); time.Since(started) < standbyWait; {
		var xmax int64
		var running []int64
		b := f.schema.Snapshot()
		f.lease.check(b)
		checkSetup := f.stream.QueueSetupCheck(b)
		b.Queue(`SELECT pg_snapshot_xmax(s)::text::bigint, xip::text::bigint
			FROM pg_current_snapshot() s LEFT JOIN pg_snapshot_xip(s) xip ON true`,
		).Each(func(row pg.Row) error {
			var xid *int64
			err := row.Scan(&xmax, &xid)
			if xid != nil {
				running = append(running, *xid)
			}
			return err
		})
		allVisible := func() bool { return len(unseen(slices.Clone(xids), xmax, running)) == 0 }
		if err := b.CommitConfirmed(ctx, f.db, allVisible); err != nil {
			return fmt.Errorf("check streamed events: %w", err)
		}
		if err := checkSetup(); err != nil {
			return err
		}
		xids = unseen(xids, xmax, running)
		if len(xids) == 0 {
			return nil
		}
		// Without a standby, the writer is only microseconds behind its commit record.
		if waited := time.Since(started); waited > time.Millisecond {
			pause.For(ctx, waited/8)
		}
	}
	return errInvisible
}

// unseen keeps the xids that a snapshot does not see. The stream has only their
// low 32 bits, which wrap around.
func unseen(xids []uint32, xmax int64, running []int64) []uint32 {
	return slices.DeleteFunc(xids, func(xid uint32) bool {
		distance := int64(int32(xid - uint32(xmax)))
		_, isRunning := slices.BinarySearch(running, xmax+distance) // a snapshot lists them in order
		return distance < 0 && !isRunning
	})
}

// closeGaps gives up the gaps whose owners have ended and left no row. One with
// a row stays open: that row is on its way in the stream.
func (f *follower) closeGaps(ctx context.Context) error {
	// Most gaps are commits that are a moment late, and need no looking into.
	lasting := len(f.cursor.Gaps) > 0 && f.cursor.Gaps[0].From < f.highBefore
	f.highBefore = f.cursor.High
	if !lasting {
		return nil
	}
	f.survey()
	from, to := cursor.Bounds(slices.DeleteFunc(slices.Clone(f.cursor.Gaps), func(g cursor.Gap) bool { return !g.Abandoned() }))
	if len(from) == 0 {
		return nil
	}
	empty := map[int64]bool{}
	b := f.schema.Begin()
	b.Queue(`SELECT lo FROM unnest($1::bigint[], $2::bigint[]) gap(lo, hi)
		WHERE NOT EXISTS (SELECT FROM {schema}.outbox WHERE seq >= lo AND seq < hi OFFSET 0)`, from, to,
	).Each(func(row pg.Row) error {
		var lo int64
		err := row.Scan(&lo)
		empty[lo] = true
		return err
	})
	if err := b.Commit(ctx, f.db); err != nil {
		return fmt.Errorf("search gaps: %w", err)
	}
	if len(empty) > 0 {
		f.cursor.Gaps = slices.DeleteFunc(slices.Clone(f.cursor.Gaps), func(g cursor.Gap) bool { return empty[g.From] })
		f.next.after, f.nextPending = f.cursor.Position, true
	}
	return nil
}
