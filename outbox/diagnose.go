package outbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// OpenWriter is a transaction that has added events and not yet ended.
type OpenWriter struct {
	// PID is its server process. For a prepared transaction it is zero, and Prepared is its name.
	PID      int
	Prepared string
	// User and Application are those of its connection.
	User, Application string
	// Started is zero if this role may not see it, as with another role's transaction
	// unless it has pg_read_all_stats.
	Started time.Time
}

// OpenWriters returns up to 100 open transactions that have added events, oldest first.
func (s *Store) OpenWriters(ctx context.Context) ([]OpenWriter, error) {
	var writers []OpenWriter
	b := s.schema.Snapshot()
	b.Queue(`WITH locks AS (SELECT * FROM pg_locks)
		SELECT coalesce(l.pid, 0), coalesce(p.gid, ''), coalesce(a.usename, p.owner, ''), coalesce(a.application_name, ''),
			coalesce(a.xact_start, p.prepared) AS started
		FROM locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
		LEFT JOIN pg_prepared_xacts p ON l.pid IS NULL AND p.transaction IN (SELECT transactionid FROM locks x WHERE x.virtualtransaction = l.virtualtransaction)
		WHERE l.relation = '{schema}.outbox_seq'::regclass AND l.mode = 'RowExclusiveLock'
			AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY started LIMIT 100`,
	).Each(func(row pg.Row) error {
		var w OpenWriter
		var started *time.Time
		err := row.Scan(&w.PID, &w.Prepared, &w.User, &w.Application, &started)
		w.Started = orZero(started)
		writers = append(writers, w)
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("outbox: find open writers: %w", err)
	}
	return writers, nil
}

// Sequence returns the position that the next event would get, and the highest that
// is taken. Unless next is above taken, writers are refused.
func (s *Store) Sequence(ctx context.Context) (next, taken int64, err error) {
	b := s.schema.Snapshot()
	b.Queue(`SELECT last_value + is_called::int, greatest(high, (SELECT max(seq) FROM {schema}.outbox))
		FROM {schema}.outbox_seq, `+eventlog.SavedCursor+` saved`).Scan(&next, &taken)
	if err := b.Commit(ctx, s.db); err != nil {
		return 0, 0, fmt.Errorf("outbox: read the sequence: %w", err)
	}
	return next, taken, nil
}

// SequenceAltered reports that the sequence no longer hands out one value at a time, counting up by one.
func (s *Store) SequenceAltered(ctx context.Context) (altered bool, err error) {
	b := s.schema.Snapshot()
	b.Queue(`SELECT seqcache <> 1 OR seqincrement <> 1 OR seqcycle OR seqmax < 9223372036854775807
		FROM pg_sequence WHERE seqrelid = '{schema}.outbox_seq'::regclass`).Scan(&altered)
	if err := b.Commit(ctx, s.db); err != nil {
		return false, fmt.Errorf("outbox: read the sequence's settings: %w", err)
	}
	return altered, nil
}

// Topics returns the broker's names, under a relay's Format, for the topics of the
// latest 5,000 events and of the first 5,000 that are parked. An empty format is the schema's.
func (s *Store) Topics(ctx context.Context, format Format) ([]string, error) {
	format, err := eventlog.ParseFormat(format)
	if err != nil {
		return nil, err
	}
	topics := map[string]bool{}
	b := s.schema.Snapshot()
	b.Queue(`SELECT topic, format, CASE WHEN format = $3 THEN headers END
		FROM {schema}.outbox, coalesce(nullif($2, ''), (SELECT format FROM {schema}.outbox_settings WHERE singleton), '') format
		ORDER BY seq DESC LIMIT $1`, eventlog.PageRows, string(format), string(eventlog.FormatDebezium),
	).Each(func(row pg.Row) error {
		var topic, packed []byte
		err := row.Scan(&topic, &format, &packed)
		var d eventlog.Decoder
		d.Decode(0, time.Time{}, nil, topic, nil, packed, nil)
		eventlog.Apply(format, d.Records)
		topics[d.Records[0].Topic] = true
		return err
	})
	b.Queue(`SELECT DISTINCT topic FROM (SELECT topic FROM {schema}.outbox_parked ORDER BY seq LIMIT $1) p`, eventlog.PageRows).Each(func(row pg.Row) error {
		var topic string
		err := row.Scan(&topic)
		topics[topic] = true
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("outbox: find the topics in use: %w", err)
	}
	return slices.Sorted(maps.Keys(topics)), nil
}
