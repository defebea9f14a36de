package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// HeaderResent is added to an event by [Store.Resend], and holds the time of that.
const HeaderResent = "_millrace_resent"

// A copy has HeaderResent first in its packed headers, with a time that is later than
// its own. An event that merely inherited the header from another has an earlier one.
const (
	resentPrefix = `'\x00000010'::bytea || '` + HeaderResent + `'::bytea || '\x0000001b'::bytea`
	resentMark   = `CASE WHEN substr(headers, 1, 24) = ` + resentPrefix + ` THEN substr(headers, 25, 27) END`
)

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
func (s *Store) Resend(ctx context.Context, r Resend) (total int, err error) {
	switch {
	case !r.All && r.Topic+r.Key+r.EventID == "" && r.Since.IsZero() && r.Until.IsZero():
		return 0, errors.New("outbox: nothing says which events to send again; set All for every retained one")
	case !r.Until.IsZero() && !r.Since.Before(r.Until):
		return 0, errors.New("outbox: Since must be before Until")
	}
	if total, err = s.resend(ctx, r); err != nil {
		return total, fmt.Errorf("outbox: send events again: %w", err)
	}
	return total, nil
}

func (s *Store) resend(ctx context.Context, r Resend) (total int, err error) {
	var first, last int64
	b := s.schema.Snapshot()
	b.Queue(`SELECT coalesce((SELECT min(seq) - 1 FROM {schema}.outbox), high), high FROM `+savedCursor+` saved`).Scan(&first, &last)
	if err := b.Commit(ctx, s.db); err != nil {
		return 0, err
	}
	for after := first; after < last; {
		var seqs, sizes []int64
		b := s.schema.Snapshot()
		b.Queue(`SELECT coalesce(max(seq), $2), array_agg(seq ORDER BY seq) FILTER (WHERE size >= 0), array_agg(size ORDER BY seq) FILTER (WHERE size >= 0)
			FROM (SELECT seq, CASE
				WHEN ($4 <> '' AND topic <> $4) OR ($5 <> '' AND key IS DISTINCT FROM $5) OR ($6 <> '' AND id <> $6)
					OR created_at < $7 OR created_at >= $8 THEN NULL
				WHEN `+resentMark+` > `+stamp("created_at")+` OR seq <@ (SELECT gaps FROM `+savedCursor+` saved)
					OR EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.seq = o.seq OFFSET 0) THEN NULL
				ELSE length(headers) + coalesce(length(payload), 0)::bigint END AS size
				FROM {schema}.outbox o WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT $3) o`,
			after, last, resendWindow, matchableTopic(r.Topic), matchable(r.Key), matchable(r.EventID), orNull(r.Since), orNull(r.Until),
		).Scan(&after, &seqs, &sizes)
		if err := b.Commit(ctx, s.db); err != nil {
			return total, err
		}
		n := len(seqs)
		if !r.DryRun {
			n, err = s.copyToEnd(ctx, seqs, sizes)
		}
		if total += n; err != nil {
			return total, err
		}
		if r.Progress != nil {
			r.Progress(total, float64(after-first)/float64(last-first))
		}
	}
	return total, nil
}

// copyToEnd commits a page at a time, in order.
func (s *Store) copyToEnd(ctx context.Context, seqs, sizes []int64) (total int, err error) {
	for len(seqs) > 0 {
		n := 0
		for size := int64(0); n < min(len(seqs), pageRows) && size < 4*pageBytes; n++ {
			size += sizes[n]
		}
		var added int64
		b := s.schema.Begin()
		b.Queue(`INSERT INTO {schema}.outbox (seq, created_at, id, topic, key, headers, payload)
			SELECT `+nextSeq+`, created_at, id, topic, key, `+resentPrefix+` || `+stamp("now()")+` || headers, payload
			FROM (SELECT * FROM {schema}.outbox WHERE seq = ANY($1::bigint[]) ORDER BY seq OFFSET 0) sent`, seqs[:n]).Count(&added)
		if err := b.Commit(ctx, s.db); err != nil {
			return total, err
		}
		written(s.schema).Raise()
		total, seqs, sizes = total+int(added), seqs[n:], sizes[n:]
	}
	return total, nil
}

func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}
