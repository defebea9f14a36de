package steering_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	patience = 40 * time.Second
	keys     = 8
)

var (
	totals  = admin.HandlerRef{Consumer: "reports", Name: "totals"}
	errDown = errors.New("the warehouse is down")
)

// rig is a topic, and a schema with a table of effects. Event n has the id n and the key n % keys.
type rig struct {
	testenv.Database
	*admin.Admin
	t         *testing.T
	topic     string
	publisher *kafka.Publisher
	published int
	logged    logBuffer
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Database: testenv.DB(t), t: t, topic: testenv.Topic(t, 4)}
	r.Exec(t, `CREATE TABLE {schema}.effects (turn serial, id int, idempotency_key text)`)
	var err error
	r.Admin, err = admin.New(r.Pool, admin.Config{Schema: r.Database.Schema})
	require.NoError(t, err)
	r.publisher, err = kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(t), Logger: testenv.Logger(t)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.publisher.Close() })
	return r
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (r *rig) events(n int, at time.Time) (msgs []*message.Message) {
	for range n {
		msg := message.NewMessage(strconv.Itoa(r.published), []byte("{}"))
		msg.Metadata[millrace.MetaKey] = fmt.Sprint("key-", r.published%keys)
		msg.Metadata[millrace.MetaTime] = at.UTC().Format(millrace.TimeLayout)
		msgs = append(msgs, msg)
		r.published++
	}
	return msgs
}

func (r *rig) publish(n int) { r.publishAt(n, time.Now()) }

func (r *rig) publishAt(n int, at time.Time) {
	r.t.Helper()
	require.NoError(r.t, r.publisher.Publish(r.topic, r.events(n, at)...))
}

// setup describes an instance. The zero value runs "totals" on kafka.Subscriber, in a group named after the topic.
type setup struct {
	name, group string
	// unnamed leaves the subscription to learn the name from a message.
	unnamed, fromNow bool
	sub              message.Subscriber
	pool             *pgxpool.Pool
	// before and after are called around the handler's write.
	before, after func(ctx context.Context, id int) error
}

func (r *rig) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(io.MultiWriter(&r.logged, r.t.Output()), nil))
}

func (r *rig) consumer(pool *pgxpool.Pool) *middleware.Once {
	once, err := middleware.New(pool, middleware.Config{
		Consumer: totals.Consumer, Schema: r.Database.Schema, Logger: r.logger(),
		Inbox: inbox.Policy{MaxAttempts: 1000, MinBackoff: 100 * time.Millisecond, MaxBackoff: 200 * time.Millisecond},
	})
	require.NoError(r.t, err)
	return once
}

func (r *rig) subscriber(s setup) message.Subscriber {
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: testenv.Brokers(r.t), Group: r.topic + s.group, StartFromNow: s.fromNow, DrainTimeout: 500 * time.Millisecond, Logger: r.logger(),
	})
	require.NoError(r.t, err)
	return sub
}

// start runs an instance with a pool of its own.
func (r *rig) start(s setup) (stop func()) {
	if s.name == "" {
		s.name = totals.Name
	}
	if s.sub == nil {
		s.sub = r.subscriber(s)
	}
	if s.pool == nil {
		s.pool = testenv.Connect(r.t, r.URL)
	}
	once := r.consumer(s.pool)
	sub := once.SubscriberFor(s.name, s.sub)
	if s.unnamed {
		sub = once.Subscriber(s.sub)
	}
	return testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler(s.name, r.topic, sub, once.Handle(r.handler(s)))
	})
}

func (r *rig) handler(s setup) func(context.Context, pgx.Tx, *message.Message) error {
	return func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		id, err := strconv.Atoi(msg.UUID)
		if err == nil && s.before != nil {
			err = s.before(ctx, id)
		}
		if err == nil {
			_, err = tx.Exec(ctx, r.SQL(`INSERT INTO {schema}.effects (id, idempotency_key) VALUES ($1, $2)`), id, millrace.IdempotencyKey(ctx))
		}
		if err == nil && s.after != nil {
			err = s.after(ctx, id)
		}
		return err
	}
}

func (r *rig) eventually(check func(*assert.CollectT)) {
	r.t.Helper()
	require.EventuallyWithT(r.t, check, patience, 20*time.Millisecond)
}

// until waits for a handler's reports to meet a condition.
func (r *rig) until(ref admin.HandlerRef, met func(admin.Handler) bool) (h admin.Handler) {
	r.t.Helper()
	r.eventually(func(c *assert.CollectT) {
		var err error
		h, err = r.Handler(r.t.Context(), ref)
		require.NoError(c, err)
		require.True(c, met(h), "%+v", h)
	})
	return h
}

func instances(n int) func(admin.Handler) bool {
	return func(h admin.Handler) bool { return len(h.Instances) == n }
}

func lag(n int64) func(admin.Handler) bool {
	return func(h admin.Handler) bool { return h.Lag != nil && *h.Lag == n }
}

func replayed(h admin.Handler) bool { return h.Replay == nil }

func (r *rig) count(table string) int { return int(r.Int(r.t, `SELECT count(*) FROM {schema}.`+table)) }

func (r *rig) awaitRows(table string, n int) {
	r.t.Helper()
	r.eventually(func(c *assert.CollectT) { assert.GreaterOrEqual(c, r.count(table), n, table) })
}

// requireEffects waits for the events from one id on, and requires each once and in its key's order.
func (r *rig) requireEffects(from int) {
	r.t.Helper()
	r.awaitRows("effects", r.published-from)
	rows, _ := r.Pool.Query(r.t.Context(), r.SQL(`SELECT id FROM {schema}.effects ORDER BY turn`))
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	require.NoError(r.t, err)
	want, got := map[int][]int{}, map[int][]int{}
	for id := from; id < r.published; id++ {
		want[id%keys] = append(want[id%keys], id)
	}
	for _, id := range ids {
		got[id%keys] = append(got[id%keys], id)
	}
	require.Equal(r.t, want, got)
}

func (r *rig) await() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	require.NoError(r.t, r.Await(ctx, totals))
}

// rewind leaves the handler paused at the start of a replay, with no effects.
func (r *rig) rewind(since time.Time) {
	r.t.Helper()
	require.NoError(r.t, r.Pause(r.t.Context(), totals))
	require.NoError(r.t, r.Replay(r.t.Context(), totals, since))
	r.await()
	r.Exec(r.t, `DELETE FROM {schema}.effects`)
}

func (r *rig) resume() { require.NoError(r.t, r.Resume(r.t.Context(), totals)) }

// trouble returns the checks about handlers that the status does not pass.
func (r *rig) trouble() (checks []string) {
	status, err := r.Status(r.t.Context())
	require.NoError(r.t, err)
	for _, f := range status.Trouble() {
		if f.Check != "relay" {
			checks = append(checks, f.Check+" "+string(f.Level))
		}
	}
	return checks
}
