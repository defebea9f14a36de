package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// standbyWait is how long a commit that no snapshot sees yet may hold back those
// behind it. After that they are read from the table, where it holds back nothing.
const standbyWait = time.Second

var errInvisible = errors.New("a commit is not visible; it may be waiting for a synchronous standby")

// follower reads the log from a stream, into the cursor of a poller.
type follower struct {
	*poller
	stream *stream
	// next grows until the sender takes it. While owed, the cursor has passed
	// what is in it, so it must be sent even if the stream ends.
	next step
	owed bool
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
	arrived, ended, tick := f.stream.buffer.arrived, f.stream.ctx.Done(), tidy.C
	for f.owed || ended != nil {
		var out chan<- step
		if f.owed {
			out = steps
		}
		var err error
		select {
		case out <- f.next:
			if f.next, f.owed = (step{}), false; ended != nil {
				arrived = f.stream.buffer.arrived
			}
		case <-arrived:
			if events, ok := f.stream.buffer.take(&f.next.page); ok {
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
		if errors.Is(err, errInvisible) || errors.Is(err, errSetupChanged) {
			// What was taken is dropped, so nothing that came after it may be admitted.
			f.stream.end(err)
			arrived, ended, tick = nil, nil, nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// admit adds streamed events to the next step, apart from those that were
// already read from the table.
func (f *follower) admit(ctx context.Context, events arrival) error {
	fresh := events.page
	if slices.ContainsFunc(events.seqs, f.cursor.has) {
		fresh = page{}
		for i, seq := range events.seqs {
			if !f.cursor.has(seq) {
				fresh.add(seq, events.records[i])
			}
		}
	}
	if len(fresh.seqs) == 0 {
		return nil
	}
	if err := f.awaitVisible(ctx, events.xids); err != nil {
		return err
	}
	f.cursor.advance(slices.Sorted(slices.Values(fresh.seqs)), false)
	if len(f.next.seqs) > 0 {
		fresh = page{append(f.next.seqs, fresh.seqs...), append(f.next.records, fresh.records...), f.next.bytes + fresh.bytes}
	}
	f.events += int64(len(fresh.seqs) - len(f.next.seqs))
	f.next, f.owed = step{fresh, f.cursor.position}, true
	return nil
}

func (p position) has(seq int64) bool {
	if seq > p.high {
		return false
	}
	i := sort.Search(len(p.gaps), func(i int) bool { return p.gaps[i].to > seq })
	return i == len(p.gaps) || seq < p.gaps[i].from
}

// awaitVisible returns once a snapshot sees the transactions: the WAL shows a
// commit that a failover could still take back. The same snapshot proves the
// lease, and that the publication has let every earlier event through.
func (f *follower) awaitVisible(ctx context.Context, xids []uint32) error {
	for started := time.Now(); time.Since(started) < standbyWait; {
		var setup string
		var xmax int64
		var running []int64
		b := f.schema.Snapshot()
		f.lease.check(b)
		b.Queue(`SELECT `+setupVersion+`, pg_snapshot_xmax(s)::text::bigint, ARRAY(SELECT pg_snapshot_xip(s)::text::bigint)
			FROM pg_current_snapshot() s`, f.wal.publication).Scan(&setup, &xmax, &running)
		if err := b.Commit(ctx, f.db); err != nil {
			return fmt.Errorf("check streamed events: %w", err)
		}
		if setup != f.stream.setup {
			return errSetupChanged
		}
		if xids = unseen(xids, xmax, running); len(xids) == 0 {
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
	lasting := len(f.cursor.gaps) > 0 && f.cursor.gaps[0].from < f.highBefore
	if f.highBefore = f.cursor.high; !lasting {
		return nil
	}
	if err := f.survey(ctx); err != nil {
		return err
	}
	from, to := bounds(slices.DeleteFunc(slices.Clone(f.cursor.gaps), func(g gap) bool { return len(g.owners.writers) > 0 }))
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
		f.cursor.gaps = slices.DeleteFunc(slices.Clone(f.cursor.gaps), func(g gap) bool { return empty[g.from] })
		f.next.after, f.owed = f.cursor.position, true
	}
	return nil
}
