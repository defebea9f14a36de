package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const (
	busyPoll = 2 * time.Millisecond
	idlePoll = 50 * time.Millisecond
)

// step is a page and the position that the log is read to once it is sent.
type step struct {
	eventlog.Page
	after cursor.Position
}

// poller reads the log from the table.
type poller struct {
	*term
	cursor   cursor.Cursor
	surveyor surveyor
	// limit follows the number of events that fit in a page, so that the server
	// does not size up thousands of large events to return five.
	limit int
	// inGaps: the last read filled up within the gaps, and so may the next.
	inGaps bool
	// lastRows is the size of the last page, and the likely size of the next.
	lastRows int
}

// run sends steps until ctx ends or the database fails. It returns nil once it
// has read all that was committed when done reported true.
func (p *poller) run(ctx context.Context, steps chan<- step, done func() bool) error {
	wait := busyPoll
	for {
		started, before, last := time.Now(), p.cursor.Position, done()
		events, more, err := p.read(ctx)
		if err != nil {
			return err
		}
		took := time.Since(started)
		if len(events.Seqs) > 0 || len(p.cursor.Gaps) != len(before.Gaps) {
			select {
			case steps <- step{events, p.cursor.Position}:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if more {
			continue
		}
		if last {
			return nil
		}
		if len(events.Seqs) > 0 {
			wait = busyPoll
		} else {
			wait = min(wait+wait/4, idlePoll)
			// Rows that are not yet committed can make even an empty read slow.
			wait = max(wait, min(took, time.Second))
		}
		if pause.For(ctx, busyPoll) && pause.Until(ctx, wait-busyPoll, eventlog.Written(p.schema)) {
			wait = busyPoll
		}
	}
}

// read returns the next events, and whether there may be more at once. The gaps
// and the tail are read in one snapshot, so an event is never seen without those
// that were committed before it.
func (p *poller) read(ctx context.Context) (events eventlog.Page, more bool, err error) {
	if len(p.cursor.Gaps) > 0 {
		p.survey()
	}
	search, running := p.cursor.Plan()
	var (
		d            eventlog.Decoder
		ended        bool
		gapRows      int
		gapsFilledUp bool
	)
	d.Grow(p.lastRows)
	filledUp := func(rows, bytes int) bool { return rows >= p.limit || bytes >= eventlog.PageBytes }

	b := p.schema.Snapshot()
	p.lease.check(b)
	if len(running) > 0 {
		b.Queue(`SELECT bool_or(pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())) FROM unnest($1::bigint[]) xid`,
			running).Scan(&ended)
	}
	if len(search) > 0 {
		from, to := cursor.Bounds(search)
		b.Queue(readGaps, eventlog.PageBytes, p.limit, from, to).Each(func(row pg.Row) error {
			err := d.Scan(row)
			gapRows++
			gapsFilledUp = filledUp(gapRows, d.Stored)
			return err
		})
	}
	if !p.inGaps {
		b.Queue(readTail, eventlog.PageBytes, p.limit, p.cursor.High).Each(func(row pg.Row) error {
			if gapsFilledUp {
				return nil // it would overtake what is left in the gaps
			}
			return d.Scan(row)
		})
	}
	found := func() bool { return len(d.Seqs) > 0 && !ended }
	if err := b.CommitConfirmed(ctx, p.db, found); err != nil {
		return eventlog.Page{}, false, fmt.Errorf("read events: %w", err)
	}
	if ended {
		p.cursor.SearchAllGaps()
		return eventlog.Page{}, true, nil
	}
	p.cursor.Advance(d.Seqs, !gapsFilledUp)
	more = p.inGaps || filledUp(len(d.Seqs), d.Stored)
	p.inGaps, p.lastRows = gapsFilledUp, len(d.Seqs)
	if more && len(d.Seqs) > 0 {
		p.limit = min(eventlog.PageRows, 2*len(d.Seqs)*eventlog.PageBytes/max(d.Stored, 1)+1)
	}
	return d.Page, more, nil
}

var (
	readTail = eventlog.WithinBytes(`SELECT * FROM {schema}.outbox WHERE seq > $3 ORDER BY seq LIMIT $2`)
	readGaps = eventlog.WithinBytes(`SELECT o.* FROM unnest($3::bigint[], $4::bigint[]) WITH ORDINALITY gap(lo, hi, n),
		LATERAL (SELECT * FROM {schema}.outbox WHERE seq >= lo AND seq < hi ORDER BY seq LIMIT $2) o
		ORDER BY n, seq LIMIT $2`)
)
