package relay

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const defaultRetention = 72 * time.Hour

// settings are what every relay of a schema must agree on, or one would delete the events
// that another keeps, or send a key to another topic or partition. Zero is "not set".
type settings struct {
	retention   time.Duration
	format      eventlog.Format
	partitioner string
	archived    *bool
	// outboxID is never given. The database draws it.
	outboxID string
}

// partitioned is a publisher that says how it was told to hash keys, or "" if it was not.
type partitioned interface{ Partitioner() string }

// storeSettings records the settings that this relay was given, and returns the schema's.
// It writes nothing if they are already stored.
func (r *Relay) storeSettings(ctx context.Context) (settings, error) {
	var stored settings
	b := r.schema.Begin()
	b.Queue(`INSERT INTO {schema}.outbox_settings AS s (retention, format, partitioner, archived)
		SELECT * FROM (SELECT nullif($1::interval, '0'), nullif($2, ''), nullif($3, ''), $4::boolean) given(retention, format, partitioner, archived)
		WHERE NOT EXISTS (
			SELECT FROM {schema}.outbox_settings s
			WHERE (given.retention IS NULL OR given.retention = s.retention)
				AND (given.format IS NULL OR given.format = s.format)
				AND (given.partitioner IS NULL OR given.partitioner = s.partitioner)
				AND (given.archived IS NULL OR given.archived = s.archived))
		ON CONFLICT (singleton) DO UPDATE SET retention = coalesce(excluded.retention, s.retention),
			format = coalesce(excluded.format, s.format), partitioner = coalesce(excluded.partitioner, s.partitioner),
			archived = coalesce(excluded.archived, s.archived)`,
		r.given.retention, string(r.given.format), r.given.partitioner, r.given.archived)
	b.Queue(`SELECT least(coalesce(extract(epoch FROM retention), 0) * 1e9, 9e18)::bigint, coalesce(format, ''), coalesce(partitioner, ''), outbox_id
		FROM {schema}.outbox_settings WHERE singleton`).
		Scan((*int64)(&stored.retention), &stored.format, &stored.partitioner, &stored.outboxID)
	if err := b.Commit(ctx, r.db); err != nil {
		return settings{}, fmt.Errorf("store the settings: %w", err)
	}
	format, err := eventlog.ParseFormat(cmp.Or(r.given.format, stored.format, eventlog.FormatMillrace))
	return settings{
		retention:   cmp.Or(r.given.retention, stored.retention, defaultRetention),
		format:      format,
		partitioner: cmp.Or(r.given.partitioner, stored.partitioner),
		outboxID:    stored.outboxID,
	}, err
}
