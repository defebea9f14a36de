package store

import (
	"encoding/json"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Overview is a handler's record with what is known of its instances and its retries.
type Overview struct {
	Record
	StartedAt     time.Time
	LastSuccessAt *time.Time
	// Instances has the latest report first.
	Instances []Instance
	// Retrying counts the keys whose first stored message has failed and will be tried again,
	// among the first [MaxRetrying] that wait. LastError is the latest of their errors.
	Retrying  int64
	LastError string
}

// Instance is the last report of one instance.
type Instance struct {
	Report
	ID         string
	ReportedAt time.Time
}

const (
	// MaxHandlers is the most handlers that are listed.
	MaxHandlers = 1000
	// MaxRetrying is the most keys that are looked at for each handler.
	MaxRetrying = 500
)

// Ref names a handler by any name that it has had, or by its group while its name is not known.
type Ref struct{ Consumer, Name string }

func (r Ref) args(more ...any) []any {
	return append([]any{pg.Name(r.Consumer), pg.Name(r.Name)}, more...)
}

const (
	// storedName and named take the args of a [Ref].
	storedName = `coalesce((SELECT n.stored_as FROM {schema}.handler_names n WHERE n.consumer = $1 AND n.name = $2), $2)`
	named      = `h.consumer = $1 AND (h.stored_as = ` + storedName + ` OR h.name IS NULL AND h.group_id = $2)`
)

// Overviews adds to b a query for the handlers that ref names, or for all if it is nil.
func Overviews(b *pg.Batch, ref *Ref, found *[]*Overview) {
	which, args := `$1::text = $2::text`, Ref{}.args(MaxHandlers)
	if ref != nil {
		which, args = named, ref.args(MaxHandlers)
	}
	byID := map[string]*Overview{}
	b.Queue(`SELECT `+recordColumns+`, h.started_at, h.last_success_at, failing.n, coalesce(failing.error, '')`+recordTables+`, LATERAL (
			SELECT count(*) AS n, (array_agg(head.error ORDER BY head.failed_at DESC))[1] AS error FROM (
				SELECT lane, done_through FROM {schema}.inbox_lanes
				WHERE consumer = h.consumer AND topic = h.topic AND handler = h.stored_as AND due_at IS NOT NULL LIMIT $4
			) l, LATERAL (SELECT left(error, 1000) AS error, failed_at `+inLane+` ORDER BY seq LIMIT 1) head WHERE head.error IS NOT NULL
		) failing WHERE `+which+` ORDER BY h.consumer, h.name, h.topic, h.group_id LIMIT $3`, append(args[:3:3], MaxRetrying)...,
	).Each(func(row pg.Row) error {
		o := &Overview{}
		err := o.scan(row, &o.StartedAt, &o.LastSuccessAt, &o.Retrying, &o.LastError)
		byID[o.ID], *found = o, append(*found, o)
		return err
	})
	b.Queue(`SELECT h.id, i.instance, i.reported_at, i.report FROM (
			SELECT id FROM {schema}.handlers h WHERE `+which+` ORDER BY h.consumer, h.name, h.topic, h.group_id LIMIT $3
		) h JOIN {schema}.handler_instances i ON i.handler_id = h.id ORDER BY i.reported_at DESC`, args...,
	).Each(func(row pg.Row) error {
		var id string
		var i Instance
		var report []byte
		if err := row.Scan(&id, &i.ID, &i.ReportedAt, &report); err != nil {
			return err
		}
		err := json.Unmarshal(report, &i.Report)
		if o := byID[id]; o != nil {
			o.Instances = append(o.Instances, i)
		}
		return err
	})
}

// Unowned is a queue whose stored messages no handler on record will take.
type Unowned struct {
	Consumer, Handler, Topic string
	// DueAt is when the first of them fell due.
	DueAt time.Time
}

// UnownedQueues adds to b a query for them. It reads one index entry for each queue, and
// leaves out consumers with no handler on record, which may run an earlier version.
func UnownedQueues(b *pg.Batch, found func(Unowned)) {
	const firstLane = `SELECT consumer, topic, handler, careful > 0 AS suspect, due_at FROM {schema}.inbox_lanes WHERE due_at IS NOT NULL`
	const inOrder = ` ORDER BY consumer, topic, handler, careful > 0, due_at LIMIT 1`
	b.Queue(`WITH RECURSIVE hop AS (
			(`+firstLane+inOrder+`)
			UNION ALL
			SELECT next.* FROM hop, LATERAL (`+firstLane+`
				AND (consumer, topic, handler, careful > 0, due_at) > (hop.consumer, hop.topic, hop.handler, hop.suspect, 'infinity')`+inOrder+`) next
		) SELECT consumer, handler, topic, min(due_at) FROM (SELECT * FROM hop LIMIT $1) q
		WHERE NOT starts_with(handler, $2) AND EXISTS (SELECT FROM {schema}.handlers h WHERE h.consumer = q.consumer)
		AND NOT EXISTS (SELECT FROM {schema}.handlers h WHERE h.consumer = q.consumer AND h.topic = q.topic AND h.stored_as = q.handler)
		GROUP BY 1, 2, 3 ORDER BY 1, 2, 3`, MaxHandlers, storeFirst,
	).Each(func(row pg.Row) error {
		var u Unowned
		err := row.Scan(&u.Consumer, &u.Handler, &u.Topic, &u.DueAt)
		found(u)
		return err
	})
}
