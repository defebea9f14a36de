package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox/internal/archive"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// archiveTimeout makes an archive that hangs count as one that fails.
const archiveTimeout = 5 * time.Minute

var errNoArchive = errors.New("the schema's events are archived and this relay has no archive, so it deletes none; " +
	"give it Archive (--archive), or StopArchiving (--stop-archiving)")

func (t *term) pruneEvery() time.Duration {
	return min(max(t.settings.retention/4, saveEvery), time.Minute)
}

// retention is the relay's own, or else the schema's as it is now: another relay may have
// raised it since this term began.
const retention = `coalesce(nullif($3::interval, '0'), (SELECT retention FROM {schema}.outbox_settings WHERE singleton), $4::interval)`

const isArchived = `EXISTS (SELECT FROM {schema}.outbox_settings WHERE singleton AND archived)`

// withOldest and isExpired pick up to $1 events and about $5 bytes above the seq $2. They walk
// up from the oldest, stay below the saved cursor's lowest gap, and stop at the first event
// that is too young, so they need no index but the log's own.
const (
	withOldest = `WITH oldest AS (
		SELECT seq, created_at >= now() - ` + retention + ` AS young,
			sum(length(headers) + coalesce(length(payload), 0)) OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
		FROM {schema}.outbox
		WHERE seq > $2 AND seq < (SELECT coalesce(lower(gaps), high + 1) FROM ` + eventlog.SavedCursor + ` saved)
		ORDER BY seq LIMIT $1)`
	isExpired = `seq > $2 AND seq < (SELECT coalesce(min(seq) FILTER (WHERE young OR before > $5), max(seq) + 1) FROM oldest)`
)

// cleanUp deletes old events until ctx ends.
func (t *term) cleanUp(ctx context.Context) {
	const archiving = "archive old events"
	if t.cfg.Archive != nil {
		t.repeat(ctx, archiving, t.pruneEvery(), nil, t.archiver())
		return
	}
	prune, unarchived := t.pruner(), telemetry.Chore(archiving)
	t.repeat(ctx, "delete old events", t.pruneEvery(), nil, func(ctx context.Context) (bool, error) {
		var archived bool
		b := t.schema.Snapshot()
		b.Queue(`SELECT ` + isArchived).Scan(&archived)
		if err := b.Commit(ctx, t.db); err != nil {
			return false, err
		}
		if !archived {
			return false, prune(ctx)
		}
		unarchived()
		t.log.Warn("relay could not "+archiving, "error", errNoArchive)
		return false, nil
	})
}

// pruner deletes old events, a page at a time. It stops if another relay turns archiving on.
func (t *term) pruner() func(context.Context) error {
	var after int64 // spares each walk the index entries that wait for vacuum
	return func(ctx context.Context) error {
		return pg.Prune(ctx, t.db, t.schema, eventlog.PageRows, &after, withOldest+`, deleted AS (
				DELETE FROM {schema}.outbox WHERE `+isExpired+` AND NOT `+isArchived+` RETURNING seq
			) SELECT count(*) > 0 AND NOT EXISTS (SELECT FROM oldest WHERE young), coalesce(max(seq), $2) FROM deleted`,
			t.given.retention, defaultRetention, 16*eventlog.PageBytes)
	}
}

// archiver returns the chore that archives a page of old events, and then deletes those.
func (t *term) archiver() func(context.Context) (bool, error) {
	var after int64
	rows := eventlog.PageRows
	return func(ctx context.Context) (more bool, err error) {
		var d eventlog.Decoder
		b := t.schema.Snapshot()
		t.lease.check(b)
		b.Queue(withOldest+` SELECT seq, created_at, id, topic, key, headers, payload FROM {schema}.outbox WHERE `+isExpired+` ORDER BY seq`,
			rows, after, t.given.retention, defaultRetention, eventlog.PageBytes).Each(d.Scan)
		err = b.Commit(ctx, t.db)
		if err == nil && len(d.Seqs) > 0 {
			err = t.archiveAndDelete(ctx, d.Page)
		}
		switch {
		case err != nil:
			// A smaller page may fit in a statement_timeout, or in what the archive takes at once.
			rows = max(rows/4, 1)
			return false, err
		case len(d.Seqs) == 0:
			return false, nil
		}
		more = len(d.Seqs) == rows || d.Stored > eventlog.PageBytes
		after, rows = d.Seqs[len(d.Seqs)-1], min(2*rows, eventlog.PageRows)
		return more, nil
	}
}

func (t *term) archiveAndDelete(ctx context.Context, events eventlog.Page) error {
	if err := t.archive(ctx, archive.EventsOf(events)); err != nil {
		return err
	}
	b := t.schema.Begin()
	t.lease.check(b)
	b.Queue(`DELETE FROM {schema}.outbox WHERE seq = ANY($1::bigint[])`, events.Seqs)
	return b.Commit(ctx, t.db)
}

// archive calls the user's function. One that ignores its context is left behind, since
// the relay cannot lead again until the term has ended.
func (t *term) archive(ctx context.Context, events []archive.Event) error {
	ctx, cancel := context.WithTimeout(ctx, archiveTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				result <- fmt.Errorf("the archive panicked: %v", p)
			}
		}()
		result <- t.cfg.Archive(ctx, events)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("wait for the archive: %w", ctx.Err())
	}
}
