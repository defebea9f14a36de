package store

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Backlog is what one consumer has stored.
type Backlog struct {
	Consumer string
	// Live counts the messages that are not dead letters.
	Live, Dead             int64
	LiveCapped, DeadCapped bool
	Oldest                 time.Time
}

// Backlogs adds to b a query for the first consumers that have stored messages.
// They share a budget of rows, so that the cost does not grow with their number.
func Backlogs(b *pg.Batch, consumers int, found func(Backlog)) {
	b.Queue(`WITH RECURSIVE hop AS (
			SELECT min(consumer COLLATE "POSIX") AS name FROM {schema}.inbox
			UNION ALL
			SELECT (SELECT min(consumer COLLATE "POSIX") FROM {schema}.inbox WHERE consumer COLLATE "POSIX" > hop.name) FROM hop WHERE name IS NOT NULL
		), names AS (SELECT name FROM hop WHERE name IS NOT NULL LIMIT $1),
		budget AS (SELECT greatest(100 / greatest(count(*), 1), 1) * 1000 AS share FROM names)
		SELECT name, share, max(n) FILTER (WHERE dead = 0), max(n) FILTER (WHERE dead = 1), min(oldest)
		FROM names, budget, generate_series(0, 1) dead, LATERAL (
			SELECT count(*) AS n, min(stored_at) AS oldest FROM (
				SELECT stored_at FROM {schema}.inbox WHERE consumer COLLATE "POSIX" = name AND num_nulls(due_at) = dead
				ORDER BY stored_at LIMIT share + 1) m) counted
		GROUP BY name, share`, consumers,
	).Each(func(row pg.Row) error {
		var l Backlog
		var share int64
		if err := row.Scan(&l.Consumer, &share, &l.Live, &l.Dead, &l.Oldest); err != nil {
			return err
		}
		l.Live, l.LiveCapped = min(l.Live, share), l.Live > share
		l.Dead, l.DeadCapped = min(l.Dead, share), l.Dead > share
		found(l)
		return nil
	})
}
