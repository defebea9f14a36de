package eventlog

import (
	"bytes"
	"database/sql"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
)

// A statement reads at most PageRows events, and stops at the one that takes it
// past PageBytes. The relay holds a handful of pages at a time.
const (
	PageRows  = 5000
	PageBytes = 4 << 20
)

// Page is a run of events, in the order in which they are to be sent.
type Page struct {
	Seqs    []int64
	Records []wire.Record
	// Bytes is the size of the payloads and headers.
	Bytes int
}

// Add appends an event.
func (p *Page) Add(seq int64, r wire.Record) {
	p.Seqs, p.Records = append(p.Seqs, seq), append(p.Records, r)
	p.Bytes += len(r.Payload)
	for _, h := range r.Headers {
		p.Bytes += len(h.Key) + len(h.Value)
	}
}

// Grow makes room for so many more events.
func (p *Page) Grow(events int) {
	p.Seqs, p.Records = slices.Grow(p.Seqs, events), slices.Grow(p.Records, events)
}

// Full reports that the page has reached PageRows or PageBytes.
func (p *Page) Full() bool { return len(p.Seqs) >= PageRows || p.Bytes >= PageBytes }

// OrderKey is what events must share to be sent in order.
type OrderKey struct{ Topic, Key string }

// OrderKeyOf returns false for an event without a key, which has no order.
func OrderKeyOf(r *wire.Record) (OrderKey, bool) {
	return OrderKey{r.Topic, string(r.Key)}, len(r.Key) > 0
}

// Detached returns a copy that keeps none of a page's slabs alive.
func Detached(r *wire.Record) wire.Record {
	out := wire.Record{ID: r.ID, Topic: r.Topic, Key: bytes.Clone(r.Key), Payload: bytes.Clone(r.Payload), Headers: slices.Clone(r.Headers)}
	for i, h := range out.Headers {
		out.Headers[i].Value = bytes.Clone(h.Value)
	}
	return out
}

// WithinBytes wraps a query for events so that it ends at $1 bytes. The length of
// a large value is known without fetching it.
func WithinBytes(events string) string {
	return `SELECT seq, created_at, id, topic, key, headers, payload FROM (
		SELECT *, sum(length(headers) + coalesce(length(payload), 0))
			OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) - length(headers) - coalesce(length(payload), 0) AS before
		FROM (` + events + `) events) sized
	WHERE before < $1 ORDER BY seq`
}

// Decoder turns rows into a page with few allocations: bytes and headers are cut
// from shared slabs, and topics and header names are reused.
type Decoder struct {
	Page
	// Stored is the size of the rows as WithinBytes counts it.
	Stored int

	slab    []byte
	headers []wire.Header
	names   map[string]string

	seq             int64
	createdAt       pgtype.Timestamptz
	packed, payload pgtype.DriverBytes
}

// Scan adds a row of WithinBytes.
func (d *Decoder) Scan(row pg.Row) error {
	rows, onPgx := row.(pgx.Rows)
	if !onPgx {
		return d.scanSQL(row)
	}
	if err := row.Scan(&d.seq, &d.createdAt, nil, nil, nil, &d.packed, &d.payload); err != nil {
		return err
	}
	text := rows.RawValues() // text is the same in either wire format
	d.Decode(d.seq, d.createdAt.Time, text[2], text[3], text[4], d.packed, d.payload)
	return nil
}

// scanSQL is Scan on database/sql. The payload is not a sql.RawBytes, which may be nil when it is empty.
func (d *Decoder) scanSQL(row pg.Row) error {
	var id, topic, key, packed sql.RawBytes
	var payload []byte
	if err := row.Scan(&d.seq, &d.createdAt, &id, &topic, &key, &packed, &payload); err != nil {
		return err
	}
	d.Decode(d.seq, d.createdAt.Time, id, topic, key, packed, payload)
	return nil
}

// Decode adds an event, and keeps none of the slices that it is given.
func (d *Decoder) Decode(seq int64, createdAt time.Time, id, topic, key, packed, payload []byte) {
	d.Stored += len(packed) + len(payload)
	count := 3
	for name, value := range headers.All(packed) {
		count++
		if string(name) == millrace.MetaKey {
			key = value // the key column holds its hash
		}
	}
	r := wire.Record{ID: string(id), Topic: d.name(topic), Key: d.keep(key), Payload: d.keep(payload)}
	if cap(d.headers)-len(d.headers) < count {
		d.headers = make([]wire.Header, 0, max(count, min(2*cap(d.headers), 4096)))
	}
	first := len(d.headers)
	var stamp [len(millrace.TimeLayout)]byte
	d.headers = append(d.headers,
		wire.Header{Key: millrace.HeaderID, Value: d.keep(id)},
		wire.Header{Key: millrace.MetaTime, Value: d.keep(createdAt.UTC().AppendFormat(stamp[:0], millrace.TimeLayout))})
	if len(key) > 0 {
		d.headers = append(d.headers, wire.Header{Key: millrace.MetaKey, Value: r.Key})
	}
	for name, value := range headers.All(packed) {
		if string(name) != millrace.MetaKey {
			d.headers = append(d.headers, wire.Header{Key: d.name(name), Value: d.keep(value)})
		}
	}
	r.Headers = d.headers[first:len(d.headers):len(d.headers)]
	d.Add(seq, r)
}

// StoredHeaders packs the record's headers, less those that Decode adds.
func StoredHeaders(r *wire.Record) []byte {
	packed := []byte{}
	for _, h := range r.Headers {
		if h.Key != millrace.HeaderID && h.Key != millrace.MetaTime && h.Key != millrace.MetaKey {
			packed = headers.Append(packed, h.Key, string(h.Value))
		}
	}
	return packed
}

// keep copies b. Nil stays nil and empty stays empty: one is a tombstone.
func (d *Decoder) keep(b []byte) []byte {
	if b == nil {
		return nil
	}
	if d.slab == nil || cap(d.slab)-len(d.slab) < len(b) {
		d.slab = make([]byte, 0, max(len(b), min(2*cap(d.slab)+512, 256<<10)))
	}
	start := len(d.slab)
	d.slab = append(d.slab, b...)
	return d.slab[start:len(d.slab):len(d.slab)]
}

func (d *Decoder) name(b []byte) string {
	name, ok := d.names[string(b)]
	if !ok {
		if d.names == nil {
			d.names = map[string]string{}
		}
		name = string(b)
		d.names[name] = name
	}
	return name
}
