package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// HeaderResent is added to an event by [Store.Resend], and holds the time of that.
const HeaderResent = "_millrace_resent"

// A copy has HeaderResent first in its packed headers, with a time that is later than
// its own. An event that merely inherited the header from another has an earlier one.
const (
	resentPrefix = `'\x00000010'::bytea || '` + HeaderResent + `'::bytea || '\x0000001b'::bytea`
	resentMark   = `CASE WHEN substr(headers, 1, 24) = ` + resentPrefix + ` THEN substr(headers, 25, 27) END`
)

var isCopy = resentMark + ` > ` + stamp("created_at")

func stamp(t string) string {
	return `convert_to(to_char(` + t + ` AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), 'UTF8')`
}

// resentAt reads a resentMark, and returns the zero time if the event is not a copy.
func resentAt(createdAt time.Time, mark []byte) time.Time {
	if at, err := time.Parse(time.RFC3339Nano, string(mark)); err == nil && at.After(createdAt) {
		return at
	}
	return time.Time{}
}

// Resend picks the sent events that match all of its fields that are set.
type Resend struct {
	Topic, Key, EventID string
	// Since and Until bound the time at which they were added: Since <= time < Until.
	Since, Until time.Time
	// All must be set if the fields above are empty.
	All bool
	// DryRun counts them and sends nothing.
	DryRun bool
	// Progress, if set, is called as the log is read, with the part that is done, from 0 to 1.
	Progress func(matched int, done float64)
}

func (r Resend) check() error {
	switch {
	case !r.All && r.Topic+r.Key+r.EventID == "" && r.Since.IsZero() && r.Until.IsZero():
		return errors.New("outbox: nothing says which events to send again; set All for every retained one")
	case !r.Until.IsZero() && !r.Since.Before(r.Until):
		return errors.New("outbox: Since must be before Until")
	}
	return nil
}

const resendWindow = 50_000

// Resend adds a copy of each matching event that is still retained to the end of the
// log, and returns how many there were. It leaves out events that are pending or
// parked, and earlier copies. It reads the whole log, in many short transactions;
// if it fails part way, the count is of those added, and it is safe to run again.
//
// A copy keeps the event's id and time, so a consumer that has handled the event
// drops it. Copies keep their order among themselves, but come after every event that
// is already in the log. A consumer that missed an event therefore gets it after later
// ones of its key, and on a compacted topic the last copy becomes its key's value.
//
// It fails with [ErrResentMeanwhile] rather than copy what another resend is copying.
func (s *Store) Resend(ctx context.Context, r Resend) (int, error) {
	selected, err := s.selectSent(ctx, r)
	if err != nil {
		return 0, err
	}
	if r.DryRun {
		return selected.count(ctx)
	}
	return selected.Resend(ctx)
}

// ErrResentMeanwhile is wrapped by the error of a resend that stopped because another had
// copied some of its events since they were selected.
var ErrResentMeanwhile = errors.New("another resend has copied some of these events meanwhile; run it again only if they need one more copy")

// ResendSelection is the events that matched, and had been sent, when [Store.SelectResend] was called.
// It copies no others, so a person can be asked about it first. It is not safe for concurrent use.
type ResendSelection struct {
	// Progress starts as [Resend.Progress].
	Progress func(matched int, done float64)

	store   *Store
	filter  Resend
	matched int
	// The sent events were those in (first, last], except for the int8multirange unsent.
	first, last int64
	unsent      string
	// Copies up to this seq are known not to be from a resend that runs beside this one.
	checked int64
}

// SelectResend reads the whole log to count the events that [Store.Resend] would copy now. It ignores DryRun.
func (s *Store) SelectResend(ctx context.Context, r Resend) (*ResendSelection, error) {
	selected, err := s.selectSent(ctx, r)
	if err != nil {
		return nil, err
	}
	selected.matched, err = selected.count(ctx)
	if err != nil {
		return nil, err
	}
	return selected, nil
}

func (s *Store) selectSent(ctx context.Context, r Resend) (*ResendSelection, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	selected := &ResendSelection{Progress: r.Progress, store: s, filter: r}
	b := s.schema.Snapshot()
	b.Queue(`SELECT coalesce((SELECT min(seq) - 1 FROM {schema}.outbox), high), high,
			(gaps + (SELECT coalesce(range_agg(int8range(seq, seq + 1)), '{}') FROM {schema}.outbox_parked))::text,
			coalesce((SELECT max(seq) FROM {schema}.outbox), high)
		FROM `+eventlog.SavedCursor+` saved`).Scan(&selected.first, &selected.last, &selected.unsent, &selected.checked)
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("outbox: select events to send again: %w", err)
	}
	return selected, nil
}

// Len returns how many events were selected.
func (r *ResendSelection) Len() int { return r.matched }

// Resend is [Store.Resend] for those of the selected events that are still retained.
func (r *ResendSelection) Resend(ctx context.Context) (int, error) {
	return r.scan(ctx, func(seqs, sizes []int64) (int, error) { return r.copyToEnd(ctx, seqs, sizes) })
}

func (r *ResendSelection) count(ctx context.Context) (int, error) {
	return r.scan(ctx, func(seqs, _ []int64) (int, error) { return len(seqs), nil })
}

func (r Resend) where() *pg.Where {
	var w pg.Where
	w.AndIf(r.Topic != "", "topic = %s", matchableTopic(r.Topic))
	w.AndIf(r.Key != "", "key = ANY(%s::text[])", eventlog.KeyColumns(r.Key))
	w.AndIf(r.EventID != "", "id = %s", matchable(r.EventID))
	w.AndIf(!r.Since.IsZero(), "created_at >= %s", r.Since)
	w.AndIf(!r.Until.IsZero(), "created_at < %s", r.Until)
	return &w
}

// scan reads the log a window at a time, passes the selected events of each to visit, and adds up its results.
func (r *ResendSelection) scan(ctx context.Context, visit func(seqs, sizes []int64) (int, error)) (total int, err error) {
	for after := r.first; after < r.last; {
		where := r.filter.where()
		where.And("(" + isCopy + ") IS NOT TRUE")
		where.And("NOT seq <@ (SELECT %s::text::int8multirange)", r.unsent)
		from, through, limit := where.Arg(after), where.Arg(r.last), where.Arg(resendWindow)
		var seqs, sizes []int64
		b := r.store.schema.Snapshot()
		b.Queue(`SELECT coalesce(max(seq), `+through+`), array_agg(seq ORDER BY seq) FILTER (WHERE size >= 0), array_agg(size ORDER BY seq) FILTER (WHERE size >= 0)
			FROM (SELECT seq, CASE WHEN `+where.SQL()+` THEN length(headers) + coalesce(length(payload), 0)::bigint END AS size
				FROM {schema}.outbox WHERE seq > `+from+` AND seq <= `+through+` ORDER BY seq LIMIT `+limit+`) o`, where.Args...,
		).Scan(&after, &seqs, &sizes)
		if err := b.Commit(ctx, r.store.db); err != nil {
			return total, fmt.Errorf("outbox: read events to send again: %w", err)
		}
		n, err := visit(seqs, sizes)
		total += n
		if err != nil {
			return total, fmt.Errorf("outbox: send events again: %w", err)
		}
		if r.Progress != nil {
			r.Progress(total, float64(after-r.first)/float64(r.last-r.first))
		}
	}
	return total, nil
}

// copyToEnd commits a page at a time, in order.
func (r *ResendSelection) copyToEnd(ctx context.Context, seqs, sizes []int64) (total int, err error) {
	for len(seqs) > 0 {
		n := 0
		for size := int64(0); n < min(len(seqs), eventlog.PageRows) && size < 4*eventlog.PageBytes; n++ {
			size += sizes[n]
		}
		added, err := r.copyPage(ctx, seqs[:n])
		if err != nil {
			return total, err
		}
		total += added
		seqs, sizes = seqs[n:], sizes[n:]
	}
	return total, nil
}

// copyPage copies nothing if the log has gained another resend's copy of an event that matches.
// Resends take turns by an advisory lock, so such a copy has a later seq than any made here before.
func (r *ResendSelection) copyPage(ctx context.Context, seqs []int64) (added int, err error) {
	where := r.filter.where()
	where.And(isCopy)
	checked, page := where.Arg(r.checked), where.Arg(seqs)
	var overlaps bool
	var lastCopy int64
	b := r.store.schema.Begin()
	b.Queue(`SELECT FROM pg_advisory_xact_lock(hashtextextended('millrace resend {schema}', 0))`)
	b.Queue(`WITH other AS (
			SELECT EXISTS (SELECT FROM {schema}.outbox WHERE seq > `+checked+` AND `+where.SQL()+`) AS found
		), copies AS (
			INSERT INTO {schema}.outbox (seq, created_at, id, topic, key, headers, payload)
			SELECT `+eventlog.NextSeq+`, created_at, id, topic, key, `+resentPrefix+` || `+stamp("now()")+` || headers, payload
			FROM (SELECT * FROM {schema}.outbox WHERE seq = ANY(`+page+`::bigint[]) AND NOT (SELECT found FROM other) ORDER BY seq OFFSET 0) sent
			RETURNING seq
		) SELECT (SELECT found FROM other), count(*), coalesce(max(seq), 0) FROM copies`, where.Args...).Scan(&overlaps, &added, &lastCopy)
	if err := b.Commit(ctx, r.store.db); err != nil {
		return 0, err
	}
	if overlaps {
		return 0, ErrResentMeanwhile
	}
	r.checked = max(r.checked, lastCopy)
	eventlog.Written(r.store.schema).Raise()
	return added, nil
}
