package middleware

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/queue"
)

// lastWrite is how long bookkeeping may go on after a shutdown has begun.
const lastWrite = 2 * time.Second

// sidelined is a delivery that is not going to succeed now.
type sidelined struct {
	*delivery
	// err is nil if it only has to wait its turn.
	err       error
	attempted bool
	suspect   bool
}

// setAside stores live messages in the inbox. For others the error is the answer.
func (c *core) setAside(ctx context.Context, aside []sidelined) {
	c.meters.sidelined(aside)
	var live []*delivery
	var entries []queue.Entry
	for _, s := range aside {
		if s.live == nil {
			s.delivery.err = s.err
			continue
		}
		entry := queue.Entry{Content: s.live.content, Key: millrace.Key(s.msg), Event: s.event, History: s.History, Suspect: s.suspect}
		if s.err != nil {
			if entry.Failure = c.policy.Judge(1, s.err); !s.attempted {
				entry.Failure.Attempts = 0
			}
		}
		live, entries = append(live, s.delivery), append(entries, entry)
	}
	if len(live) == 0 {
		return
	}
	q := live[0].queue
	for failures := 1; ; failures++ {
		b := c.Schema.Begin()
		q.Store(b, entries)
		storing, cancel := pause.Grace(ctx, lastWrite)
		err := b.Commit(storing, c.DB)
		cancel()
		if err == nil {
			break
		}
		if !c.waitOut(ctx, err, failures) {
			skip(live, fmt.Errorf("middleware: store the message in the inbox: %w", err))
			return
		}
	}
	for _, e := range entries {
		if e.Failure.Err != nil {
			q.Report(e.Event.ID, e.Failure)
		}
	}
	c.meters.count(c.meters.stored, live[0], len(live))
	live[0].live.feed.Wake()
}

// probation notes live messages before they run, and returns those that may, and a
// function that takes back the notes. A message that was noted by a process that
// never came back goes to the inbox, which runs it alone and counts each crash.
func (c *core) probation(ctx context.Context, group []*delivery) (open []*delivery, release func()) {
	var ids []string
	for _, d := range group {
		if d.cleared = true; d.live != nil {
			ids = append(ids, d.event.ID)
		}
	}
	q := group[0].queue
	release = func() {
		clearing, cancel := pause.Grace(ctx, lastWrite)
		defer cancel()
		_ = q.Clear(clearing, ids) // a note that stays only sends a redelivery by way of the inbox
	}
	suspects, err := q.Note(ctx, ids)
	if err != nil {
		return group, release // the claim that follows meets the same trouble
	}
	var aside []sidelined
	for _, d := range group {
		if suspects[d.event.ID] {
			aside = append(aside, sidelined{delivery: d, suspect: true})
		} else {
			open = append(open, d)
		}
	}
	c.setAside(ctx, aside)
	return open, release
}
