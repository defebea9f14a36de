package store

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Lookup is a question about one event, and its answer.
type Lookup struct {
	Event
	// Lane is set for a message that is not in the inbox, and would be stored in this lane.
	// Only then is the inbox asked.
	Lane *Lane
	Found
}

// Found is the answer to a [Lookup].
type Found struct {
	// Earlier is set if the event's id has been claimed or stored.
	Earlier *Earlier
	// TooOld: a claim of the event may have been pruned.
	TooOld bool
	// Held: the inbox has messages in the lane.
	Held bool
	// Standby: commits wait for a synchronous standby.
	Standby bool

	pruned *horizon
}

// Reuse answers a lookup from one that was made earlier with only the same id and lane.
func (l *Lookup) Reuse(earlier Found) {
	l.Found = earlier
	l.TooOld = earlier.pruned.covers(&l.Event)
}

// Earlier is a message that came before with the same id.
type Earlier struct {
	// Fingerprint is nil if it is not known.
	Fingerprint *Fingerprint
	Time        *time.Time
}

const lookUpSQL = `SELECT * FROM {schema}.look_up($1::text, $2::text, $3::text[], $4::bytea[], $5::text[])
	UNION ALL SELECT 'standby', 0, NULL, NULL, NULL, NULL WHERE ` + pg.HasStandby

// LookUp answers questions about events in one statement. It returns only
// once a synchronous standby has the earlier messages, since their repeats will be acked.
func (q Queue) LookUp(ctx context.Context, lookups []*Lookup) error {
	ids, lanes, sources := make([]string, len(lookups)), make([][]byte, 0, len(lookups)), []string{}
	for i, l := range lookups {
		l.Found, ids[i] = Found{}, l.ID
		if l.Lane != nil {
			lanes = append(lanes, l.Lane[:])
		}
		if l.Position != nil && !slices.Contains(sources, l.Position.Source) {
			sources = append(sources, l.Position.Source)
		}
	}

	pruned := horizon{partitions: map[string]partitionHorizon{}}
	held, stored := map[Lane]bool{}, map[string]*Earlier{}
	var standby, repeats bool
	s := &pg.Statement{SQL: q.lookUpSQL, Args: []any{q.Name, q.Handler, ids, lanes, sources}}
	s.Each(func(row pg.Row) error {
		var kind string
		var n int
		var a, b, c *int64
		var at *time.Time
		if err := row.Scan(&kind, &n, &a, &b, &c, &at); err != nil {
			return err
		}
		switch kind {
		case "claimed":
			lookups[n-1].Earlier, repeats = &Earlier{(*Fingerprint)(a), at}, true
		case "stored":
			stored[ids[n-1]], repeats = &Earlier{(*Fingerprint)(a), at}, true
		case "standby":
			standby = true
		case "held":
			held[Lane(lanes[n-1])] = true
		case "horizon":
			pruned.time, pruned.allPositioned = at, *a == 1
		case "partition":
			pruned.partitions[sources[n-1]] = partitionHorizon{first: *a, prunedOffset: *b, prunedStamp: c}
		}
		return nil
	})
	if err := pg.QueryConfirmed(ctx, q.DB, q.Schema, s, func() bool { return standby && repeats }); err != nil {
		return err
	}
	for _, l := range lookups {
		if l.Earlier == nil && l.Lane != nil {
			l.Earlier = stored[l.ID]
		}
		l.TooOld = l.Earlier == nil && pruned.covers(&l.Event)
		l.Standby, l.pruned = standby, &pruned
		l.Held = l.Lane != nil && held[*l.Lane]
	}
	if len(pruned.partitions) == len(sources) {
		return nil
	}
	return q.notePartitions(ctx, lookups, pruned)
}

// notePartitions records the first new record that the handler meets in a partition.
// Whatever follows it there, in the same look-up too, is judged by its position alone.
func (q Queue) notePartitions(ctx context.Context, lookups []*Lookup, pruned horizon) error {
	var sources []string
	var offsets []int64
	for _, l := range lookups {
		if l.Position == nil || l.Earlier != nil || l.TooOld {
			continue
		}
		if _, known := pruned.partitions[l.Position.Source]; !known {
			sources, offsets = append(sources, l.Position.Source), append(offsets, l.Position.Offset)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	for i, source := range sources {
		if p, noted := pruned.partitions[source]; !noted || offsets[i] < p.first {
			pruned.partitions[source] = partitionHorizon{first: offsets[i]}
		}
	}
	for _, l := range lookups {
		l.TooOld = l.TooOld && pruned.covers(&l.Event)
	}
	b := q.Schema.Begin()
	b.Queue(`INSERT INTO {schema}.processed_positions (consumer, handler, source, first_offset)
		SELECT $1, $2, source, min(n) FROM unnest($3::text[], $4::bigint[]) e(source, n) GROUP BY source ORDER BY source
		ON CONFLICT DO NOTHING`, q.Name, q.Handler, sources, offsets)
	return b.Commit(ctx, q.DB)
}
