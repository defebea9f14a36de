package millracetest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

// spy is a test whose failures are expected.
type spy struct {
	testing.TB
	said string
}

func (s *spy) Errorf(format string, args ...any) { s.said += fmt.Sprintf(format, args...) }
func (s *spy) FailNow()                          { runtime.Goexit() }
func (s *spy) Fatalf(format string, args ...any) { s.Errorf(format, args...); s.FailNow() }

// failure returns what fn failed with, or "".
func (s *spy) failure(fn func()) (said string) {
	var running sync.WaitGroup
	running.Go(fn)
	running.Wait()
	said, s.said = s.said, ""
	return said
}

func spyOn(t *testing.T) (*spy, *millracetest.Env) {
	s := &spy{TB: t}
	t.Cleanup(func() { require.Empty(t, s.said) })
	var env *millracetest.Env
	require.Empty(t, s.failure(func() { env = millracetest.New(s, tables, `CREATE SCHEMA "a b"; CREATE TABLE "a b".audit (t text)`) }))
	return s, env
}

func order(id, key string) *message.Message {
	return millracetest.Message(outbox.Event{ID: id, Key: key, Payload: []byte("tea")})
}

func TestWritesThatEscapeAreNamed(t *testing.T) {
	t.Parallel()
	s, env := spyOn(t)
	publisher := env.Publisher()
	onPool := func(sql string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, _ pgx.Tx) error {
			_, err := env.Pool.Exec(ctx, sql)
			return err
		}
	}
	for _, c := range []struct {
		want  string
		fault func(context.Context, pgx.Tx) error
	}{
		{`table "a b".audit has {"t":"seen"}`, onPool(`INSERT INTO "a b".audit VALUES ('seen')`)},
		{`table "a b".audit no longer has {"t":"seen"}`, onPool(`DELETE FROM "a b".audit`)},
		{`table public.stock has {"product":"tea","free":10}`, onPool(`UPDATE stock SET free = 10`)},
		{`table millrace.outbox has`, onPool(`SELECT millrace.enqueue('stock', 'x')`)},
		{`and 97 more rows`, onPool(`INSERT INTO "a b".audit SELECT generate_series(1, 100)`)},
		{`topic "mail" has 1 more records`, func(context.Context, pgx.Tx) error { return publisher.Publish("mail", order("m", "")) }},
		{`table public.stock has {"product":"tea","free":3}`, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE stock SET free = 3; COMMIT`)
			return err
		}},
		{`failed on message "order-1": no luck`, func(context.Context, pgx.Tx) error { return errors.New("no luck") }},
	} {
		require.Contains(t, s.failure(func() {
			millracetest.CheckHandler(env, func(ctx context.Context, tx pgx.Tx, _ *message.Message) error { return c.fault(ctx, tx) }, order("order-1", ""))
		}), c.want)
	}
}

func TestKeysGoInOrderAndOutsideCallsAreRepeated(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, `CREATE TABLE seen (key text PRIMARY KEY, ids text)`)
	var msgs []*message.Message
	for i := range 14 {
		msgs = append(msgs, order(fmt.Sprint(i), fmt.Sprint(i%7)))
	}
	var mu sync.Mutex
	calls := map[string]int{}
	millracetest.CheckHandler(env, func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
		mu.Lock()
		calls[millrace.IdempotencyKey(ctx)]++
		mu.Unlock()
		_, err := tx.ExecContext(ctx, `INSERT INTO seen VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET ids = seen.ids || ' ' || $2`, millrace.Key(msg), msg.UUID)
		return err
	}, msgs...)

	require.Equal(t, 7, env.Int(`SELECT count(*) FROM seen WHERE ids = key || ' ' || key::int + 7`))
	require.Len(t, calls, len(msgs))
	for _, n := range calls {
		require.Equal(t, 2, n)
	}
}

func TestMessagesOfDifferentKeysOverlap(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	var runs atomic.Int64
	meeting := make(chan struct{})
	millracetest.CheckHandler(env, func(ctx context.Context, _ pgx.Tx, _ *message.Message) error {
		if runs.Add(1) <= 2 { // those that fail before the commit take turns
			return nil
		}
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		case <-ctx.Done():
		}
		return ctx.Err()
	}, order("a", "a"), order("b", "b"))
	require.EqualValues(t, 4, runs.Load())
}

func TestMisuseIsExplained(t *testing.T) {
	t.Parallel()
	s, env := spyOn(t)
	check := func(msgs ...*message.Message) string {
		return s.failure(func() { millracetest.CheckHandler(env, reserve, msgs...) })
	}
	require.Contains(t, check(), "one or more messages")
	require.Contains(t, check(message.NewMessage("", nil)), "message 1 needs a UUID")
	require.Contains(t, check(order("a", ""), order("a", "")), "message 2 needs a UUID")
	require.Contains(t, s.failure(func() {
		millracetest.CheckHandler(env, func(context.Context, int, *message.Message) error { return nil }, order("a", ""))
	}), "must take a pgx.Tx")
	require.Regexp(t, `(?s)syntax error.*in:\nCREATE TABEL`, s.failure(func() { env.Exec(`CREATE TABEL x ()`) }))
	require.Contains(t, s.failure(func() { env.Int(`SELECT 1 WHERE false`) }), "no rows")
	require.Equal(t, 8, env.Int(`SELECT length('{schema}')`), "the SQL is run as it is written")
	require.Contains(t, s.failure(func() { env.Add(outbox.Event{}) }), "no topic")
	env.Run(func(context.Context) error { return nil })
	require.Contains(t, check(order("a", "")), "before Run")
}

func TestEventsMatchOnWhatIsSet(t *testing.T) {
	t.Parallel()
	s, env := spyOn(t)
	due := time.Now().Add(time.Hour)
	placed := outbox.Event{
		ID: "1", Topic: "orders", Key: "k", Type: "placed", Version: 2, AggregateType: "order", CorrelationID: "c",
		Payload: []byte(`{"a":1,"id":9007199254740993}`), Headers: map[string]string{"h": "v"},
	}
	env.Add(outbox.Event{Topic: "orders", DeliverAt: due}, placed, outbox.Event{Topic: "other"})
	match := func(want ...outbox.Event) string { return s.failure(func() { env.RequireEvents("orders", want...) }) }

	require.Empty(t, match(placed, outbox.Event{DeliverAt: due}))
	require.Empty(t, match(outbox.Event{Payload: []byte(` {"id": 9007199254740993, "a": 1}` + "\r\n")}, outbox.Event{Delay: time.Hour}))
	require.Contains(t, match(placed), `has 2 events and should have 1`)
	require.Contains(t, match(placed, outbox.Event{Payload: []byte{}}), "tombstone")
	for _, wrong := range []outbox.Event{
		{ID: "2"},
		{Topic: "other"},
		{Key: "j"},
		{Type: "paid"},
		{Version: 1},
		{AggregateType: "cart"},
		{CorrelationID: "d"},
		{Payload: []byte(`{"a":1,"id":9007199254740992}`)},
		{Headers: map[string]string{"h": "w"}},
		{Headers: map[string]string{"g": ""}},
		{Delay: time.Hour},
		{DeliverAt: due},
	} {
		require.Contains(t, match(wrong, outbox.Event{}), `event 1 of topic "orders"`, "%+v", wrong)
	}
}
