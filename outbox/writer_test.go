package outbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// A way opens a transaction, and returns it with the function that ends it.
type way func(t *testing.T, url string) (tx outbox.Tx, end func(commit bool) error)

func pgxWay(mode pgx.QueryExecMode, wrap func(pgx.Tx) outbox.Tx) way {
	return func(t *testing.T, url string) (outbox.Tx, func(bool) error) {
		cfg, err := pgx.ParseConfig(url)
		require.NoError(t, err)
		cfg.DefaultQueryExecMode = mode
		conn, err := pgx.ConnectConfig(t.Context(), cfg)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		tx, err := conn.Begin(t.Context())
		require.NoError(t, err)
		return wrap(tx), ending(t, tx)
	}
}

func sqlWay(driver string, wrap func(*sql.Tx) outbox.Tx) way {
	return func(t *testing.T, url string) (outbox.Tx, func(bool) error) {
		db, err := sql.Open(driver, url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return wrap(tx), func(commit bool) error {
			if commit {
				return tx.Commit()
			}
			return tx.Rollback()
		}
	}
}

func pooled(t *testing.T, url string) (outbox.Tx, func(bool) error) {
	tx, err := testenv.Connect(t, url).Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx, ending(t, tx)
}

func ending(t *testing.T, tx pgx.Tx) func(commit bool) error {
	return func(commit bool) error {
		if commit {
			return tx.Commit(t.Context())
		}
		return tx.Rollback(t.Context())
	}
}

func asIs(tx pgx.Tx) outbox.Tx { return tx }

var ways = map[string]way{
	"pgx":                  pgxWay(pgx.QueryExecModeCacheStatement, asIs),
	"pgxpool":              pooled,
	"pgx exec mode":        pgxWay(pgx.QueryExecModeExec, asIs),
	"pgx simple protocol":  pgxWay(pgx.QueryExecModeSimpleProtocol, asIs),
	"database/sql on pgx":  sqlWay("pgx", func(tx *sql.Tx) outbox.Tx { return outbox.SQL(tx) }),
	"database/sql on pq":   sqlWay("postgres", func(tx *sql.Tx) outbox.Tx { return outbox.SQL(tx) }),
	"watermill-sql on pgx": pgxWay(pgx.QueryExecModeCacheStatement, func(tx pgx.Tx) outbox.Tx { return outbox.SQL(wsql.TxFromPgx(tx)) }),
	"watermill-sql on pq":  sqlWay("postgres", func(tx *sql.Tx) outbox.Tx { return outbox.SQL(wsql.TxFromStdSQL(tx)) }),
}

func TestEventsExistExactlyWhenTheirTransactionCommits(t *testing.T) {
	t.Parallel()
	odd := "\xff\x00'\"\\{,} NULL"
	for name, open := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			ctx := t.Context()
			tx, end := open(t, r.URL)
			require.NoError(t, r.events.Add(ctx, tx, event("k", "rolled back")))
			require.NoError(t, end(false))

			shapes := func(prefix string) []outbox.Event {
				return []outbox.Event{
					{ID: prefix + "tombstone", Topic: "orders", Key: "k"},
					{ID: prefix + "empty", Topic: "orders", Key: "k", Payload: []byte{}},
					{ID: prefix + "odd", Topic: "NULL", Key: `'"\{,} é`, Payload: []byte(odd), Headers: map[string]string{odd: odd, "blank": ""}},
				}
			}
			tx, end = open(t, r.URL)
			for _, e := range shapes("one ") {
				require.NoError(t, r.events.Add(ctx, tx, e))
			}
			require.NoError(t, r.events.Add(ctx, tx, shapes("many ")...))
			require.NoError(t, r.events.Add(ctx, tx, append(shapes("mixed "),
				outbox.Event{ID: "cancelled", Topic: "orders", Delay: time.Millisecond},
				outbox.Event{ID: "due", Topic: "orders", DeliverAt: time.Now()})...))
			cancelled, err := r.events.Cancel(ctx, tx, "cancelled")
			require.NoError(t, err)
			require.True(t, cancelled)
			require.NoError(t, end(true))

			r.start()
			require.NotContains(t, r.await(10), "rolled back")
			require.NotNil(t, r.message("due"))
			for _, prefix := range []string{"one ", "many ", "mixed "} {
				require.Nil(t, r.message(prefix+"tombstone").Payload)
				require.Equal(t, message.Payload{}, r.message(prefix+"empty").Payload)
				msg := r.message(prefix + "odd")
				delete(msg.Metadata, millrace.MetaTime)
				require.Equal(t, odd, string(msg.Payload))
				require.Equal(t, message.Metadata{odd: odd, "blank": "", millrace.MetaKey: `'"\{,} é`}, msg.Metadata)
			}
		})
	}
}

func TestAPoolIsNotATransaction(t *testing.T) {
	t.Parallel()
	for _, pool := range []any{&pgxpool.Pool{}, &pgxpool.Conn{}, &pgx.Conn{}, &sql.DB{}, &sql.Conn{}, wsql.PgxBeginner{}, wsql.StdSQLBeginner{}} {
		for _, tx := range []reflect.Type{
			reflect.TypeFor[outbox.Tx](), reflect.TypeFor[outbox.SQLTx[sql.Result]](), reflect.TypeFor[outbox.SQLTx[wsql.Result]](),
		} {
			require.False(t, reflect.TypeOf(pool).Implements(tx), "%T is a %v", pool, tx)
		}
	}
}

func TestEventFieldsBecomeMetadata(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.commit(outbox.Event{
		Topic: "orders", Key: "o-1", Type: "order.placed", Version: 2, AggregateType: "order", CorrelationID: "c-1",
		Headers: map[string]string{
			"tenant": "acme", millrace.MetaType: "stale", millrace.MetaKey: "stale",
			millrace.MetaTime: "2001-01-01T00:00:00Z", millrace.MetaPosition: "t/0/1",
		},
	})
	r.start()
	msg := r.message(r.await(1)[0])
	require.WithinDuration(t, time.Now(), millrace.Time(msg), time.Minute)
	delete(msg.Metadata, millrace.MetaTime)
	require.Equal(t, message.Metadata{
		"tenant": "acme", millrace.MetaKey: "o-1", millrace.MetaType: "order.placed", millrace.MetaVersion: "2",
		millrace.MetaAggregateType: "order", millrace.MetaCorrelationID: "c-1",
	}, msg.Metadata)
}

func TestGeneratedIDsAreUUIDsInTimeOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.commit(slices.Repeat([]outbox.Event{{Topic: "orders", Key: "go"}}, 50)...)
	r.Exec(t, `SELECT {schema}.enqueue(topic => 'orders', key => 'sql', payload => NULL) FROM generate_series(1, 50)`)
	r.start()
	r.await(100)
	for _, key := range []string{"go", "sql"} {
		ids := r.ofKey(key)
		require.True(t, slices.IsSorted(ids), ids)
		id := uuid.MustParse(ids[0])
		require.Equal(t, uuid.Version(7), id.Version())
		require.Equal(t, uuid.RFC4122, id.Variant())
		require.WithinDuration(t, time.Now(), time.Unix(id.Time().UnixTime()), time.Minute)
	}
}

func TestEnqueueInSQL(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `SELECT {schema}.enqueue(topic => 'orders', key => 'o-1', payload => '\x00ff', id => 'a',
		headers => '{"tenant": "é", "n": 1, "none": null}')`)
	r.Exec(t, `SELECT {schema}.enqueue(topic => 'orders', key => '', payload => NULL, id => 'b')`)
	require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending WHERE headers = '{"tenant": "é", "n": "1"}'`))
	r.Exec(t, `SELECT {schema}.enqueue('orders', '', id => 'c', headers => '{"none": null}')`)
	require.Zero(t, r.Int(t, `SELECT length(headers) FROM {schema}.outbox WHERE id = 'c'`))
	_, err := r.Pool.Exec(t.Context(), r.SQL(`SELECT {schema}.enqueue('orders', '', headers => '[]')`))
	require.ErrorContains(t, err, "headers must be a JSON object, not a JSON array")

	r.start()
	r.await(3)
	a, b := r.message("a"), r.message("b")
	delete(a.Metadata, millrace.MetaTime)
	require.Equal(t, message.Payload{0, 255}, a.Payload)
	require.Equal(t, message.Metadata{"tenant": "é", "n": "1", millrace.MetaKey: "o-1"}, a.Metadata)
	require.Nil(t, b.Payload)
	require.NotContains(t, b.Metadata, millrace.MetaKey)
}

func TestGoAndSQLHoldEventsToTheSameLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	x := func(n int) string { return strings.Repeat("x", n) }
	headers := func(n int) map[string]string {
		h := map[string]string{}
		for i := range n {
			h[fmt.Sprint(i)] = ""
		}
		return h
	}
	oneHeader := map[string]string{"a": "b"}
	for _, c := range []struct {
		event outbox.Event
		want  string
	}{
		{outbox.Event{Topic: x(249), ID: x(255), Key: x(1024), Payload: make([]byte, outbox.MaxEventBytes-10), Headers: oneHeader}, ""},
		{outbox.Event{Topic: "t", Headers: headers(1000)}, ""},
		{outbox.Event{Topic: "t", Payload: make([]byte, outbox.MaxEventBytes-9), Headers: oneHeader}, "take 990001 bytes, over the limit of 990000"},
		{outbox.Event{}, "it has no topic"},
		{outbox.Event{Topic: x(250)}, "its topic is over the limit of 249 bytes"},
		{outbox.Event{Topic: "orders\r\n"}, "its topic starts or ends with white space"},
		{outbox.Event{Topic: " orders"}, "its topic starts or ends with white space"},
		{outbox.Event{Topic: "t", DeliverAt: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)}, ""},
		{outbox.Event{Topic: "t", DeliverAt: time.Unix(1_800_000_000_000, 0)}, "outside the years 1 to 9999"},
		{outbox.Event{Topic: "t", ID: x(256)}, "its id is over the limit of 255 bytes"},
		{outbox.Event{Topic: "t", Key: x(1024 + outbox.MaxEventBytes/2)}, ""},
		{outbox.Event{Topic: "t", Key: x(1025), Payload: make([]byte, outbox.MaxEventBytes-1)}, "take 990001 bytes"},
		{outbox.Event{Topic: "t", Headers: headers(1001)}, "it has 1001 headers, over the limit of 1000"},
		{outbox.Event{Topic: "t", Headers: map[string]string{"": "x"}}, "a header has no name"},
		{outbox.Event{Topic: "t", Headers: map[string]string{millrace.HeaderID: "x"}}, "the header _watermill_message_uuid is reserved"},
	} {
		e := c.event
		tx := r.begin()
		goErr := r.events.Add(t.Context(), tx, e)
		asJSON, err := json.Marshal(e.Headers)
		require.NoError(t, err)
		_, sqlErr := tx.Exec(t.Context(), r.SQL(`SELECT {schema}.enqueue($1, $2, $3, $4, $5, $6)`),
			e.Topic, e.Payload, e.Key, asJSON, e.ID, sql.NullTime{Time: e.DeliverAt, Valid: !e.DeliverAt.IsZero()})
		require.NoError(t, tx.Rollback(t.Context()))
		if c.want == "" {
			require.NoError(t, goErr)
			require.NoError(t, sqlErr)
			continue
		}
		require.ErrorIs(t, goErr, outbox.ErrInvalidEvent)
		require.ErrorContains(t, goErr, c.want)
		require.ErrorContains(t, sqlErr, c.want)
	}
}

func TestAnInvalidEventStoresNothingAndSparesTheTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tx := r.begin()
	err := r.events.Add(t.Context(), tx, event("k", "fine"), event("k", "odd id \xff"))
	require.ErrorContains(t, err, `event 2 of 2, on topic "orders": its id must be UTF-8`)
	require.NoError(t, tx.Commit(t.Context()))
	require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))
}

type countingTx struct {
	pgx.Tx
	statements int
}

func (c *countingTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	c.statements++
	return c.Tx.Exec(ctx, sql, args...)
}

func TestManyEventsTakeOneStatementAndNoneTakeNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tx := &countingTx{Tx: r.begin()}
	require.NoError(t, r.events.Add(t.Context(), tx))
	require.NoError(t, r.events.Publisher(t.Context(), tx).Publish("orders"))
	require.Zero(t, tx.statements)

	events, ids := numbered("k", "e", 12_000)
	require.NoError(t, r.events.Add(t.Context(), tx, events...))
	require.Equal(t, 1, tx.statements)
	require.NoError(t, tx.Commit(t.Context()))
	r.start()
	r.until(nothingPending)
	require.Equal(t, ids, r.ofKey("k"))
}

func TestCQRSBusPublishesInTheTransaction(t *testing.T) {
	t.Parallel()
	type OrderPlaced struct{ ID string }
	r := newRig(t)
	tx := r.begin()
	bus, err := cqrs.NewEventBusWithConfig(r.events.Publisher(t.Context(), tx), cqrs.EventBusConfig{
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "orders", nil },
		OnPublish: func(p cqrs.OnEventSendParams) error {
			p.Message.Metadata.Set(millrace.MetaKey, "o-1")
			return nil
		},
		Marshaler: cqrs.JSONMarshaler{GenerateName: cqrs.StructName},
	})
	require.NoError(t, err)
	require.NoError(t, bus.Publish(t.Context(), OrderPlaced{"o-1"}))
	require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))
	require.NoError(t, tx.Commit(t.Context()))

	r.start()
	msg := r.message(r.await(1)[0])
	require.JSONEq(t, `{"ID": "o-1"}`, string(msg.Payload))
	require.Equal(t, "OrderPlaced", msg.Metadata["name"])
	require.Equal(t, "o-1", millrace.Key(msg))
}

func TestAMissingMigrationIsNamed(t *testing.T) {
	t.Parallel()
	r := rigOn(t, testenv.EmptyDB(t))
	require.ErrorContains(t, r.events.Add(t.Context(), r.begin(), event("k", "a")), "millrace migrate")
	relay, err := outbox.NewRelay(r.Pool, r.broker, outbox.RelayConfig{Schema: r.Schema})
	require.NoError(t, err)
	require.ErrorContains(t, relay.Run(t.Context()), "millrace migrate")
}
