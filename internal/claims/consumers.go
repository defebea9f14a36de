package claims

import "github.com/millrace-go/millrace/internal/pg"

// Consumers adds to b a query for the first consumers that have claims. It hops
// through the index from one name to the next.
func Consumers(b *pg.Batch, limit int, found func(name string)) {
	b.Queue(`WITH RECURSIVE hop AS (
			SELECT min(consumer) AS name FROM {schema}.processed_events
			UNION ALL
			SELECT (SELECT min(consumer) FROM {schema}.processed_events WHERE consumer > hop.name) FROM hop WHERE name IS NOT NULL
		) SELECT name FROM hop WHERE name IS NOT NULL LIMIT $1`, limit,
	).Each(func(row pg.Row) error {
		var name string
		err := row.Scan(&name)
		found(name)
		return err
	})
}
