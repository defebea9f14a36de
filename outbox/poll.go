package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

const (
	busyPoll    = 2 * time.Millisecond
	idlePoll    = 50 * time.Millisecond
	surveyEvery = 100 * time.Millisecond
)

// step is a page and the position that the log is read to once it is sent.
type step struct {
	page
	after position
}

// poller reads the log from the table.
type poller struct {
	*term
	cursor     cursor
	surveyedAt time.Time
	// limit follows the number of events that fit in a page, so that the server
	// does not size up thousands of large events to return five.
	limit int
	// inGaps: the last read filled up within the gaps, and so may the next.
	inGaps bool
}

// run sends steps until ctx ends or the database fails. It returns nil once it
// has read all that was committed when done reported true.
func (p *poller) run(ctx context.Context, steps chan<- step, done func() bool) error {
	wait := busyPoll
	for {
		started, before, last := time.Now(), p.cursor.position, done()
		events, more, err := p.read(ctx)
		if err != nil {
			return err
		}
		took := time.Since(started)
		if len(events.seqs) > 0 || len(p.cursor.gaps) != len(before.gaps) {
			select {
			case steps <- step{events, p.cursor.position}:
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
		if len(events.seqs) > 0 {
			wait = busyPoll
		} else {
			wait = min(wait+wait/4, idlePoll)
			// Rows that are not yet committed can make even an empty read slow.
			wait = max(wait, min(took, time.Second))
		}
		if pause.For(ctx, busyPoll) && pause.Until(ctx, wait-busyPoll, written(p.schema)) {
			wait = busyPoll
		}
	}
}

// read returns the next events, and whether there may be more at once. The gaps
// and the tail are read in one snapshot, so an event is never seen without those
// that were committed before it.
func (p *poller) read(ctx context.Context) (events page, more bool, err error) {
	if len(p.cursor.gaps) > 0 && time.Since(p.surveyedAt) >= surveyEvery {
		if err := p.survey(ctx); err != nil {
			return page{}, false, err
		}
	}
	search, running := p.cursor.plan()
	var (
		d            decoder
		ended        bool
		gapRows      int
		gapsFilledUp bool
	)
	filledUp := func(rows, bytes int) bool { return rows >= p.limit || bytes >= pageBytes }

	b := p.schema.Snapshot()
	p.lease.check(b)
	if len(running) > 0 {
		b.Queue(`SELECT bool_or(pg_visible_in_snapshot(xid::text::xid8, pg_current_snapshot())) FROM unnest($1::bigint[]) xid`,
			running).Scan(&ended)
	}
	if len(search) > 0 {
		from, to := bounds(search)
		b.Queue(readGaps, pageBytes, p.limit, from, to).Each(func(row pg.Row) error {
			err := d.scan(row)
			gapRows++
			gapsFilledUp = filledUp(gapRows, d.stored)
			return err
		})
	}
	if !p.inGaps {
		b.Queue(readTail, pageBytes, p.limit, p.cursor.high).Each(func(row pg.Row) error {
			if gapsFilledUp {
				return nil // it would overtake what is left in the gaps
			}
			return d.scan(row)
		})
	}
	if err := b.Commit(ctx, p.db); err != nil {
		return page{}, false, fmt.Errorf("read events: %w", err)
	}
	if ended {
		p.cursor.rouse()
		return page{}, true, nil
	}
	p.cursor.advance(d.seqs, !gapsFilledUp)
	more = p.inGaps || filledUp(len(d.seqs), d.stored)
	p.inGaps = gapsFilledUp
	if more && len(d.seqs) > 0 {
		p.limit = min(pageRows, 2*len(d.seqs)*pageBytes/max(d.stored, 1)+1)
	}
	return d.page, more, nil
}

var (
	readTail = withinBytes(`SELECT * FROM {schema}.outbox WHERE seq > $3 ORDER BY seq LIMIT $2`)
	readGaps = withinBytes(`SELECT o.* FROM unnest($3::bigint[], $4::bigint[]) WITH ORDINALITY gap(lo, hi, n),
		LATERAL (SELECT * FROM {schema}.outbox WHERE seq >= lo AND seq < hi ORDER BY seq LIMIT $2) o
		ORDER BY n, seq LIMIT $2`)
)

func (p *poller) survey(ctx context.Context) error {
	running, err := p.writers(ctx)
	if err != nil {
		return err
	}
	p.cursor.survey(running)
	p.surveyedAt = time.Now()
	return nil
}

// writers finds the running writers. nextval locks the sequence until the
// transaction ends, and the lock goes only after its rows have become visible.
func (t *term) writers(ctx context.Context) (map[string]writer, error) {
	running := map[string]writer{}
	b := t.schema.Begin()
	// pg_locks has 32-bit xids; they are widened by their distance from xmax. A
	// transaction's own xid is older than those of its subtransactions.
	b.Queue(`SELECT virtualtransaction, virtualtransaction LIKE '-1/%',
			coalesce(min(xmax + ((transactionid::text::bigint - xmax + 2147483648) & 4294967295) - 2147483648)
				FILTER (WHERE mode = 'ExclusiveLock'), 0)
		FROM pg_locks, (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax) snapshot
		GROUP BY virtualtransaction
		HAVING bool_or(relation = '{schema}.outbox_seq'::regclass AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`,
	).Each(func(row pg.Row) error {
		var name string
		var w writer
		err := row.Scan(&name, &w.recovered, &w.xid)
		running[name] = w
		return err
	})
	if err := b.Commit(ctx, t.db); err != nil {
		return nil, fmt.Errorf("find running writers: %w", err)
	}
	return running, nil
}
