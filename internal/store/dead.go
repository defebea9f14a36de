package store

import (
	"context"
	"math"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

// Filter is inbox.Filter, where its fields are described.
type Filter struct {
	ID                                            int64
	Consumer, Handler, Topic, Key, EventID, Error string
	Before                                        time.Time
	All                                           bool
}

// query adds to b a query for the dead letters that match, in order, from
// the one after the given seq.
func (f Filter) query(b *pg.Batch, columns string, after int64, limit int) *pg.Statement {
	through := int64(math.MaxInt64)
	if f.ID != 0 {
		after, through = max(after, f.ID-1), f.ID
	}
	var w pg.Where
	w.And("due_at IS NULL AND seq > %s AND seq <= %s", after, through)
	w.AndIf(f.Consumer != "", "consumer = %s", pg.Name(setting.Trim(f.Consumer)))
	w.AndIf(f.Handler != "", "handler = %s", pg.Name(f.Handler))
	w.AndIf(f.Topic != "", "topic = %s", pg.Name(f.Topic))
	w.AndIf(f.Key != "", "key = %s", KeyText(f.Key))
	w.AndIf(f.EventID != "", "event_id = %s", pg.Name(f.EventID))
	w.AndIf(f.Error != "", "strpos(lower(error), lower(%s)) > 0", pg.Text(f.Error))
	w.AndIf(!f.Before.IsZero(), "failed_at < %s", f.Before)
	limitArg := w.Arg(limit)
	return b.Queue(`SELECT `+columns+` FROM {schema}.inbox m WHERE `+w.SQL()+` ORDER BY seq LIMIT `+limitArg, w.Args...)
}

// DeadLetter is inbox.DeadLetter, where its fields are described.
type DeadLetter struct {
	ID                       int64
	Consumer, Handler, Topic string
	Key, EventID             string
	Attempts                 int
	Error                    string
	StoredAt, FailedAt       time.Time
	Waiting                  int
	Message                  *message.Message
}

// List returns the dead letters that match, from the one after the given id.
func (f Filter) List(ctx context.Context, db pg.DB, schema pg.Schema, after int64, limit int, withMessages bool) (letters []DeadLetter, err error) {
	columns := `seq, consumer, handler, topic, coalesce(key, ''), event_id, attempts, coalesce(error, ''), stored_at, failed_at,
		(SELECT count(*) FROM (SELECT FROM {schema}.inbox w WHERE w.lane = m.lane AND w.seq > m.seq LIMIT 1000) waiting)`
	if withMessages {
		columns += `, uuid, headers, payload`
	}
	b := schema.Snapshot()
	f.query(b, columns, after, limit).Each(func(row pg.Row) error {
		var l DeadLetter
		var uuid, packed, payload []byte
		dest := []any{&l.ID, &l.Consumer, &l.Handler, &l.Topic, &l.Key, &l.EventID, &l.Attempts, &l.Error, &l.StoredAt, &l.FailedAt, &l.Waiting}
		if withMessages {
			dest = append(dest, &uuid, &packed, &payload)
		}
		err := row.Scan(dest...)
		if withMessages {
			l.Message = Content{string(uuid), headers.Unpack(packed), payload}.Message()
		}
		letters = append(letters, l)
		return err
	})
	err = b.Commit(ctx, db)
	return letters, err
}

// Count returns how many dead letters match.
func (f Filter) Count(ctx context.Context, db pg.DB, schema pg.Schema) (n int, err error) {
	b := schema.Snapshot()
	f.query(b, "count(*) OVER ()", 0, 1).Scan(&n)
	err = b.Commit(ctx, db)
	return n, err
}

// DeadRef names one death of one stored message. A message that is retried and dies again has another.
type DeadRef struct {
	Lane Lane
	Seq  int64
	// FailedAt is in microseconds since 1970.
	FailedAt int64
}

const failedMicros = `coalesce((extract(epoch FROM failed_at) * 1000000)::bigint, 0)`

// Refs returns every dead letter that matches, in order.
func (f Filter) Refs(ctx context.Context, db pg.DB, schema pg.Schema) (refs []DeadRef, err error) {
	for after := int64(0); ; {
		before := len(refs)
		b := schema.Snapshot()
		f.query(b, "lane, seq, "+failedMicros, after, listing.MaxLimit).Each(func(row pg.Row) error {
			var ref DeadRef
			var lane []byte
			err := row.Scan(&lane, &ref.Seq, &ref.FailedAt)
			copy(ref.Lane[:], lane)
			refs = append(refs, ref)
			return err
		})
		if err := b.Commit(ctx, db); err != nil {
			return nil, err
		}
		if len(refs)-before < listing.MaxLimit {
			return refs, nil
		}
		after = refs[len(refs)-1].Seq
	}
}

// KeyText is a key as the inbox's key column has it: itself if it is text of a
// usual length, and otherwise its hash.
func KeyText(key string) string {
	if len(key) <= 1024 && pg.IsText(key) {
		return key
	}
	return pg.Name(key)
}
