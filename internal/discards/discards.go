// Package discards holds the SQL on the record of what people have discarded.
package discards

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Discard is admin.Discarded, where its fields are described.
type Discard struct {
	Consumer, Handler, Topic, Key, EventID, Error, By string
	At                                                time.Time
}

// Insert returns a statement that records discards. The query has the columns consumer, handler, topic,
// event_id, key, error and expires_at, in that order. By is the parameter that names the person, such as "$2".
func Insert(query, by string) string {
	return `INSERT INTO {schema}.discards (consumer, handler, topic, event_id, key, error, expires_at, discarded_by)
		SELECT consumer, handler, topic, event_id, left(coalesce(key, ''), 600), left(coalesce(error, ''), 1000), expires_at,
			coalesce(nullif(left(` + by + `::text, 200), ''), 'database user ' || session_user)
		FROM (` + query + `) d(consumer, handler, topic, event_id, key, error, expires_at)`
}

// Prune adds to b the deletion of expired records: more than one batch of discards adds, so the table
// stays bounded. It leaves the work to another transaction that is already at it.
func Prune(b *pg.Batch) {
	b.Queue(`DELETE FROM {schema}.discards WHERE ctid = ANY(ARRAY(
		SELECT ctid FROM {schema}.discards WHERE expires_at < now() - interval '1 day'
		AND (SELECT pg_try_advisory_xact_lock(hashtext('millrace.discards'), hashtext('{schema}'))) LIMIT 10000))`)
}

// MaxFound is the most discards that [Find] returns for keys.
const MaxFound = 50

// Find adds to b a search for the discards of some events, and the latest of some keys and prefixes of keys.
func Find(b *pg.Batch, ids, keys, keyPrefixes []string, found func(Discard)) {
	b.Queue(`SELECT consumer, handler, topic, key, event_id, error, discarded_by, discarded_at FROM {schema}.discards
		WHERE ctid = ANY(ARRAY(SELECT ctid FROM {schema}.discards WHERE event_id = ANY($1::text[])) || ARRAY(
			SELECT d.ctid FROM (
				SELECT left(k, 600), left(k, 600) FROM unnest($2::text[]) k UNION ALL SELECT p, p || '~' FROM unnest($3::text[]) p
			) span(low, high) JOIN {schema}.discards d ON d.key >= low AND d.key <= high
			ORDER BY discarded_at DESC LIMIT $4))
		ORDER BY discarded_at DESC`, ids, keys, keyPrefixes, MaxFound,
	).Each(func(row pg.Row) error {
		var d Discard
		err := row.Scan(&d.Consumer, &d.Handler, &d.Topic, &d.Key, &d.EventID, &d.Error, &d.By, &d.At)
		found(d)
		return err
	})
}
