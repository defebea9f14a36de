package outbox

import (
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// target is what Add needs of a schema. Working it out for each call would cost a
// transaction with one event about 1% of its time.
type target struct {
	insertPrepared, insertOne, insertMany, insertDelayed string
	written                                              pause.Signal
}

var targets sync.Map // Writer → *target

func (w Writer) target() (*target, error) {
	stored, ok := targets.Load(w)
	if !ok {
		s, err := parseSchema(w.Schema)
		if err != nil {
			return nil, err
		}
		stored, _ = targets.LoadOrStore(w, &target{s.SQL(insertPrepared), s.SQL(insertOne), s.SQL(insertMany), s.SQL(insertDelayed), eventlog.Written(s)})
	}
	to, _ := stored.(*target)
	return to, nil
}

func (to *target) insert(tx Tx, rows []row) (statement string, args []any) {
	if r := &rows[0]; len(rows) == 1 && !r.delayed() {
		var key any
		if r.key != "" {
			key = r.key
		}
		if statement = to.insertOne; keepsPlans(tx) {
			statement = to.insertPrepared
		}
		return statement, []any{r.id, r.topic, key, r.headers, r.payload}
	}
	n := len(rows)
	ids, topics, keys := make([]string, n), make([]string, n), make([]string, n)
	headers, payloads := make([][]byte, n), make([][]byte, n)
	times, delays := make([]*time.Time, n), make([]int64, n)
	statement = to.insertMany
	for i := range rows {
		r := &rows[i]
		ids[i], topics[i], keys[i], headers[i], payloads[i] = r.id, r.topic, r.key, r.headers, r.payload
		if r.delayed() {
			statement = to.insertDelayed
			if delays[i] = max(r.delay.Microseconds(), 1); r.delay == 0 {
				times[i] = &r.deliverAt
			}
		}
	}
	args = []any{ids, topics, keys, headers, payloads}
	if statement == to.insertDelayed {
		args = append(args, times, delays)
	}
	return statement, args
}

// execModes saves asking a connection each time, which copies its whole config.
var execModes sync.Map // weak.Pointer[pgx.Conn] → pgx.QueryExecMode

// keepsPlans reports whether tx is known to prepare its statements. It asks no other
// pgx.Tx for its connection, since mocks panic at that.
func keepsPlans(tx Tx) bool {
	pooled, ok := tx.(*pgxpool.Tx)
	if !ok {
		return false
	}
	conn := pooled.Conn()
	key := weak.Make(conn)
	mode, known := execModes.Load(key)
	if !known {
		mode = conn.Config().DefaultQueryExecMode
		execModes.Store(key, mode)
		runtime.AddCleanup(conn, func(key weak.Pointer[pgx.Conn]) { execModes.Delete(key) }, key)
	}
	return mode == pgx.QueryExecModeCacheStatement
}

const (
	arrays = `$1::text[], $2::text[], $3::text[], $4::bytea[], $5::bytea[]`

	// Reading the cursor in the statement saves a transaction 5% where the plan is kept, and
	// costs it 15% where each statement is planned anew, as on lib/pq or behind a pooler.
	insertPrepared = eventlog.InsertInto + `VALUES ({schema}.outbox_next((SELECT high FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)), $1, $2, $3, $4, $5)`
	insertOne      = eventlog.InsertInto + `VALUES ({schema}.outbox_next(), $1, $2, $3, $4, $5)`

	insertMany = eventlog.InsertInto + `SELECT ` + eventlog.NextSeq + `, id, topic, nullif(key, ''), headers, payload
		FROM unnest(` + arrays + `) WITH ORDINALITY e(id, topic, key, headers, payload, n) ORDER BY n`

	insertDelayed = `WITH e AS (
			SELECT * FROM unnest(` + arrays + `, $6::timestamptz[], $7::bigint[])
			WITH ORDINALITY e(id, topic, key, headers, payload, deliver_at, delay, n)
		), later AS (
			INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload)
			SELECT coalesce(deliver_at, statement_timestamp() + delay * interval '1 microsecond'), id, topic, nullif(key, ''), headers, payload
			FROM e WHERE delay > 0 ORDER BY n
		) ` + eventlog.InsertInto + `SELECT ` + eventlog.NextSeq + `, id, topic, nullif(key, ''), headers, payload FROM e WHERE delay = 0 ORDER BY n`
)
