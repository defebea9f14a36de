package drain_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/outbox/drain"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	patience       = 30 * time.Second
	forwarderTopic = "forwarder_topic"
	// left is the query that the manual gives.
	left = `SELECT count(*) FROM {schema}.old m, {schema}.offsets o
		WHERE o.consumer_group = 'forwarder' AND (m.transaction_id, m."offset") > (o.last_processed_transaction_id, o.offset_acked)`
	leftInQueue = `SELECT count(*) FROM {schema}.old WHERE NOT acked`
)

// service is one that has run Watermill's forwarder.
type service struct {
	testenv.Database
	t   *testing.T
	cfg drain.Config

	mu        sync.Mutex
	forwarded []string
}

func newService(t *testing.T, adjust ...func(*service)) *service {
	s := &service{Database: testenv.DB(t), t: t}
	s.cfg = drain.Config{
		Schema: s.Schema, Logger: testenv.Logger(t),
		Key: func(_ string, msg *message.Message) (string, error) { return msg.Metadata["order"], nil },
		Subscriber: wmsql.SubscriberConfig{
			ConsumerGroup: "forwarder", PollInterval: 5 * time.Millisecond, InitializeSchema: true,
			SchemaAdapter:  wmsql.DefaultPostgreSQLSchema{GenerateMessagesTableName: s.table("old"), SubscribeBatchSize: 10},
			OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{GenerateMessagesOffsetsTableName: s.table("offsets")},
		},
	}
	for _, f := range adjust {
		f(s)
	}
	s.forward()()
	return s
}

func onQueueSchema(s *service) {
	s.cfg.Subscriber.ConsumerGroup = ""
	s.cfg.Subscriber.SchemaAdapter = wmsql.PostgreSQLQueueSchema{GenerateMessagesTableName: s.table("old")}
	s.cfg.Subscriber.OffsetsAdapter = wmsql.PostgreSQLQueueOffsetsAdapter{GenerateMessagesTableName: s.table("old")}
}

func (s *service) table(name string) func(string) string {
	return func(string) string { return s.SQL("{schema}." + name) }
}

func (s *service) background(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(s.t, <-done) })
	s.t.Cleanup(stop)
	return stop
}

// forward runs Watermill's forwarder, with the service as its broker.
func (s *service) forward() (stop func()) {
	sub, err := wmsql.NewSubscriber(wmsql.BeginnerFromPgx(s.Pool), s.cfg.Subscriber, nil)
	require.NoError(s.t, err)
	f, err := forwarder.NewForwarder(sub, s, nil, forwarder.Config{})
	require.NoError(s.t, err)
	stop = s.background(func(ctx context.Context) error { return errors.Join(f.Run(ctx), sub.Close()) })
	<-f.Running()
	return stop
}

func (s *service) Publish(_ string, msgs ...*message.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forwarded = append(s.forwarded, msgs[0].UUID)
	return nil
}

func (s *service) Close() error { return nil }

func (s *service) drain() (stop func()) {
	d, err := drain.New(s.Pool, s.cfg)
	require.NoError(s.t, err)
	return s.background(d.Run)
}

func order(key, id string) *message.Message {
	msg := message.NewMessage(id, []byte("\xff"+id))
	msg.Metadata["order"] = key
	return msg
}

func (s *service) writeIn(db wmsql.ContextExecutor, msgs ...*message.Message) {
	table, err := wmsql.NewPublisher(db, wmsql.PublisherConfig{SchemaAdapter: s.cfg.Subscriber.SchemaAdapter}, nil)
	require.NoError(s.t, err)
	require.NoError(s.t, forwarder.NewPublisher(table, forwarder.PublisherConfig{}).Publish("orders", msgs...))
}

func (s *service) write(msgs ...*message.Message) { s.writeIn(wmsql.BeginnerFromPgx(s.Pool), msgs...) }

func (s *service) await(query string, want int) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		var n int
		return s.Pool.QueryRow(s.t.Context(), s.SQL(query)).Scan(&n) == nil && n == want
	}, patience, 5*time.Millisecond, query)
}

// moved waits for n events in the outbox, and returns their ids in order.
func (s *service) moved(n int) []string {
	s.t.Helper()
	s.await(`SELECT count(*) FROM {schema}.outbox`, n)
	return s.ids()
}

func (s *service) ids() []string {
	rows, _ := s.Pool.Query(s.t.Context(), s.SQL(`SELECT id FROM {schema}.outbox ORDER BY seq`))
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err)
	return ids
}

func TestGoesOnWhereTheForwarderStopped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		adjust func(*service)
		left   string
	}{
		"offsets": {func(*service) {}, left},
		"queue":   {onQueueSchema, leftInQueue},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t, c.adjust)
			stop := s.forward()
			s.write(order("a", "1"), order("a", "2"))
			s.await(c.left, 0)
			stop()
			s.write(order("a", "3"), order("b", "4"), order("a", "5"))

			s.drain()
			s.await(c.left, 0)
			require.Equal(t, []string{"3", "4", "5"}, s.ids())
			require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.outbox_pending
				WHERE (id, topic, key, headers, payload) = ('4', 'orders', 'b', '{"order": "b"}', '\xff34')`))
		})
	}
}

func TestARollingDeployLosesNothing(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var written []string
	write := func() {
		for range 40 {
			id := fmt.Sprintf("%03d", len(written))
			s.write(order("a", id))
			written = append(written, id)
		}
	}
	stopForwarder := s.forward()
	write()
	stopFirst := s.drain()
	write()
	s.drain()
	write()
	stopForwarder()
	write()
	stopFirst()
	write()
	s.await(left, 0)

	moved := s.ids()
	require.IsIncreasing(t, moved, "each row moves once, in order")
	require.Subset(t, append(moved, s.forwarded...), written)
}

func TestARowThatCommitsLateIsMoved(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tx, err := s.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	s.writeIn(wmsql.TxFromPgx(tx), order("a", "late"))
	s.write(order("b", "early"))
	s.drain()
	require.NoError(t, tx.Commit(t.Context()))
	require.ElementsMatch(t, []string{"late", "early"}, s.moved(2))
}

func TestAnOffsetThatWasNotSavedMovesNothingTwice(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.write(order("a", "1"), order("a", "2"))
	stop := s.drain()
	s.await(left, 0)
	stop()
	s.Exec(t, `UPDATE {schema}.offsets SET offset_acked = 0, last_processed_transaction_id = '0'`)
	s.drain()
	s.await(left, 0)
	require.Equal(t, []string{"1", "2"}, s.ids())
}

func TestARowThatMissesItsAckDeadlineIsMovedAndSoAreThoseBehindIt(t *testing.T) {
	t.Parallel()
	s := newService(t, onQueueSchema)
	s.write(order("a", "1"), order("a", "slow"), order("a", "3"))
	stalled, resume := context.WithCancel(t.Context())
	s.cfg.Subscriber.AckDeadline = new(500 * time.Millisecond)
	s.cfg.Key = func(_ string, msg *message.Message) (string, error) {
		if msg.UUID == "slow" {
			<-stalled.Done()
		}
		return "a", nil
	}
	s.drain()
	s.await(`SELECT count(*) FROM {schema}.old WHERE acked AND "offset" = 1`, 1)
	require.EqualValues(t, 2, s.Int(t, leftInQueue))
	resume()
	require.Equal(t, []string{"1", "slow", "3"}, s.moved(3))
}

func TestBadRowsAreDeadLettersAndHoldOnlyTheirKey(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var mended atomic.Bool
	s.cfg.Key = func(_ string, msg *message.Message) (string, error) {
		if msg.UUID == "odd" && !mended.Load() {
			panic("no order")
		}
		return msg.Metadata["order"], nil
	}
	huge := order("a", "huge")
	huge.Payload = make([]byte, outbox.MaxEventBytes+1)
	s.Exec(t, `INSERT INTO {schema}.old (uuid, payload, transaction_id)
		VALUES ('array', '[1]', pg_current_xact_id()), ('no payload', NULL, pg_current_xact_id()), ('empty', '{}', pg_current_xact_id())`)
	s.write(huge, order("a", "behind"), order("c", "odd"), order("b", "healthy"))
	s.drain()
	s.await(left, 0)
	require.Equal(t, []string{"healthy"}, s.ids())

	dead, err := inbox.NewStore(s.Pool, s.Schema)
	require.NoError(t, err)
	letters, err := dead.List(t.Context(), inbox.Filter{Consumer: drain.Consumer}, inbox.Page{})
	require.NoError(t, err)
	require.Len(t, letters, 5)
	for i, reason := range []string{"not a forwarder's envelope", "not a forwarder's envelope", "no topic", "over the limit", "no order"} {
		require.Contains(t, letters[i].Error, reason)
	}

	_, err = dead.Discard(t.Context(), inbox.Filter{ID: letters[3].ID})
	require.NoError(t, err)
	mended.Store(true)
	_, err = dead.Retry(t.Context(), inbox.Filter{ID: letters[4].ID})
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"healthy", "behind", "odd"}, s.moved(3))
}

type logFunc func(line string)

func (f logFunc) Write(p []byte) (int, error) { f(string(p)); return len(p), nil }

func TestARowThatWatermillCannotReadIsReportedUntilMended(t *testing.T) {
	t.Parallel()
	s := newService(t)
	var reported atomic.Bool
	s.cfg.Logger = slog.New(slog.NewTextHandler(logFunc(func(line string) {
		if strings.Contains(line, "level=ERROR") && strings.Contains(line, "could not unmarshal metadata") {
			reported.Store(true)
		}
	}), nil))
	s.write(order("a", "1"))
	s.Exec(t, `UPDATE {schema}.old SET metadata = '[]'`)
	s.drain()
	require.Eventually(t, reported.Load, patience, 5*time.Millisecond)
	s.Exec(t, `UPDATE {schema}.old SET metadata = NULL`)
	require.Equal(t, []string{"1"}, s.moved(1))
}

func TestRefusesToStartFromAnywhereButTheStoredOffset(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.write(order("a", "1"))
	for want, spoil := range map[string]func(*drain.Config){
		`group "other" has no stored offset`:  func(c *drain.Config) { c.Subscriber.ConsumerGroup = "other" },
		"watermill_offsets_" + forwarderTopic: func(c *drain.Config) { c.Subscriber.OffsetsAdapter = nil },
		"watermill_" + forwarderTopic:         func(c *drain.Config) { c.Subscriber.SchemaAdapter = nil },
		"Key is required":                     func(c *drain.Config) { c.Key = nil },
		"millrace migrate":                    func(c *drain.Config) { c.Schema = "absent" },
	} {
		cfg := s.cfg
		spoil(&cfg)
		d, err := drain.New(s.Pool, cfg)
		if err == nil {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			err = d.Run(ctx)
			cancel()
		}
		require.ErrorContains(t, err, want)
	}
	require.Empty(t, s.ids())
}
