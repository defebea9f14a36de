package outbox

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// insert returns the statement that stores rows, in which {schema} stands for the schema.
func insert(tx Tx, rows []row) (statement string, args []any) {
	if r := &rows[0]; len(rows) == 1 && !r.delayed() && eventlog.IsPlainKey(r.key) {
		statement = insertOne
		if pg.KeepsPlans(tx) {
			statement = insertOnePrepared
		}
		return statement, []any{r.id, r.topic, r.key, r.headers, r.payload}
	}
	n := len(rows)
	ids, topics, plainKeys := make([]string, n), make([]string, n), make([]string, n)
	otherKeys, headers, payloads := make([][]byte, n), make([][]byte, n), make([][]byte, n)
	times, delays := make([]*time.Time, n), make([]int64, n)
	anyDelayed := false
	for i := range rows {
		r := &rows[i]
		ids[i], topics[i], headers[i], payloads[i] = r.id, r.topic, r.headers, r.payload
		if eventlog.IsPlainKey(r.key) {
			plainKeys[i] = r.key
		} else {
			otherKeys[i] = []byte(r.key)
		}
		if r.delayed() {
			anyDelayed = true
			delays[i] = max(r.delay.Microseconds(), 1)
			if r.delay == 0 {
				times[i] = &r.deliverAt
			}
		}
	}
	args = []any{ids, topics, plainKeys, otherKeys, headers, payloads}
	if anyDelayed {
		return insertDelayed, append(args, times, delays)
	}
	return insertMany, args
}

const (
	// Reading the cursor in the statement saves a small transaction 2% where the plan is kept,
	// and costs it 30% where each statement is planned anew, as on lib/pq or behind a pooler.
	insertOne         = eventlog.InsertInto + `VALUES ({schema}.outbox_next(), ` + oneRow + `)`
	insertOnePrepared = eventlog.InsertInto + `VALUES ({schema}.outbox_next((SELECT high FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)), ` + oneRow + `)`
	oneRow            = `$1, $2, nullif($3, ''), $4, $5`

	arrays     = `$1::text[], $2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bytea[]`
	arrayNames = `id, topic, plain_key, other_key, headers, payload`
	// A key that is not plain goes as bytes, and the database decides how it can store them.
	columns = `id, topic, coalesce({schema}.outbox_key(other_key), nullif(plain_key, '')),
		CASE WHEN other_key IS NULL THEN headers ELSE {schema}.outbox_headers(other_key, headers) END, payload`

	insertMany = eventlog.InsertInto + `SELECT ` + eventlog.NextSeq + `, ` + columns + `
		FROM unnest(` + arrays + `) WITH ORDINALITY e(` + arrayNames + `, n) ORDER BY n`

	insertDelayed = `WITH e AS (
			SELECT * FROM unnest(` + arrays + `, $7::timestamptz[], $8::bigint[])
			WITH ORDINALITY e(` + arrayNames + `, deliver_at, delay, n)
		), later AS (
			INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload)
			SELECT coalesce(deliver_at, statement_timestamp() + delay * interval '1 microsecond'), ` + columns + `
			FROM e WHERE delay > 0 ORDER BY n
		) ` + eventlog.InsertInto + `SELECT ` + eventlog.NextSeq + `, ` + columns + ` FROM e WHERE delay = 0 ORDER BY n`
)
