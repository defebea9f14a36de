package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// ResendArchived is [Store.Resend] for events from an archive, such as those of [ReadArchive].
// It leaves out earlier copies, and commits a page at a time. If it fails part way, the count is
// of those added. A DryRun first finds a damaged file before anything is sent. Progress is not called.
func (s *Store) ResendArchived(ctx context.Context, events iter.Seq2[Archived, error], r Resend) (total int, err error) {
	if err := r.check(); err != nil {
		return 0, err
	}
	var page archivedPage
	flush := func() error {
		if !r.DryRun && len(page.ids) > 0 {
			if err := s.addCopies(ctx, page); err != nil {
				return fmt.Errorf("outbox: send archived events again: %w", err)
			}
		}
		total += len(page.ids)
		page = archivedPage{}
		return nil
	}
	for e, err := range events {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return total, fmt.Errorf("outbox: %w", err)
		}
		if !r.matches(e) || !resentAt(e.Time, []byte(e.Headers[HeaderResent])).IsZero() {
			continue
		}
		if err := page.add(e); err != nil {
			return total, fmt.Errorf("outbox: archived event %.255q: %w", e.ID, err)
		}
		if len(page.ids) == eventlog.PageRows || page.bytes >= eventlog.PageBytes {
			if err := flush(); err != nil {
				return total, err
			}
		}
	}
	err = flush()
	return total, err
}

func (r Resend) matches(e Archived) bool {
	return (r.Topic == "" || e.Topic == matchableTopic(r.Topic)) &&
		(r.Key == "" || e.Key == r.Key) &&
		(r.EventID == "" || e.ID == r.EventID) &&
		!e.Time.Before(r.Since) &&
		(r.Until.IsZero() || e.Time.Before(r.Until))
}

// archivedPage holds events as columns.
type archivedPage struct {
	times                  []*time.Time
	ids, topics            []string
	keys, packed, payloads [][]byte
	bytes                  int
}

// maxArchivedBytes is above the size of any event that the outbox has taken.
const maxArchivedBytes = 1 << 20

// add checks an event, since a file may have been edited.
func (p *archivedPage) add(e Archived) error {
	own := maps.Clone(e.Headers)
	for _, name := range []string{HeaderResent, millrace.HeaderID, millrace.MetaKey, millrace.MetaTime, millrace.MetaPosition} {
		delete(own, name)
	}
	packed := headers.Pack(own)
	size := len(e.Key) + len(packed) + len(e.Payload)
	switch {
	case e.ID == "" || len(e.ID) > 255 || !pg.IsText(e.ID):
		return errors.New("its id must be 1 to 255 bytes of text")
	case e.Topic == "" || len(e.Topic) > eventlog.MaxTopicBytes || !pg.IsText(e.Topic) || eventlog.TrimTopic(e.Topic) != e.Topic:
		return errors.New("its topic must be 1 to 249 bytes of text, with no space around it")
	case e.Time.IsZero():
		return errors.New("it has no time")
	case size > maxArchivedBytes:
		return fmt.Errorf("it has %d bytes, over the limit of %d", size, maxArchivedBytes)
	}
	p.times, p.ids, p.topics = append(p.times, &e.Time), append(p.ids, e.ID), append(p.topics, e.Topic)
	p.keys, p.packed, p.payloads = append(p.keys, []byte(e.Key)), append(p.packed, packed), append(p.payloads, e.Payload)
	p.bytes += size
	return nil
}

func (s *Store) addCopies(ctx context.Context, p archivedPage) error {
	b := s.schema.Begin()
	b.Queue(`INSERT INTO {schema}.outbox (seq, created_at, id, topic, key, headers, payload)
		SELECT `+eventlog.NextSeq+`, created_at, id, topic, {schema}.outbox_key(key),
			{schema}.outbox_headers(key, `+resentPrefix+` || `+stamp("now()")+` || headers), payload
		FROM unnest($1::timestamptz[], $2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bytea[]) archived(created_at, id, topic, key, headers, payload)`,
		p.times, p.ids, p.topics, p.keys, p.packed, p.payloads)
	if err := b.Commit(ctx, s.db); err != nil {
		return err
	}
	eventlog.Written(s.schema).Raise()
	return nil
}
