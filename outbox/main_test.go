package outbox_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 30 * time.Second

// rig is a schema, and a broker that remembers what it has taken.
type rig struct {
	testenv.Database
	t      *testing.T
	events outbox.Writer
	*broker
	mode outbox.Mode
	log  *journal
	// driver, if set, has relays run on database/sql.
	driver string
	// busy: a relay or a transaction has been started, and may keep a new relay from streaming.
	busy atomic.Bool
}

// inBothModes runs a parallel test once in each mode.
func inBothModes(t *testing.T, test func(t *testing.T, mode outbox.Mode)) {
	t.Parallel()
	for _, mode := range []outbox.Mode{outbox.ModePoll, outbox.ModeWAL} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

// in sets the mode of the relays to come.
func (r *rig) in(mode outbox.Mode) *rig {
	r.mode = mode
	r.t.Cleanup(func() { r.Exec(r.t, `DROP PUBLICATION IF EXISTS `+r.publication()) })
	return r
}

func (r *rig) publication() string { return `"` + r.Schema + `_outbox"` }

func newRig(t *testing.T) *rig { return rigOn(t, testenv.DB(t)) }

func rigOn(t *testing.T, db testenv.Database) *rig {
	return &rig{
		Database: db, t: t, events: outbox.Writer{Schema: db.Schema},
		broker: &broker{changed: make(chan struct{})}, log: &journal{Handler: testenv.Logger(t).Handler()},
	}
}

// relay runs a relay until the test ends or the returned function is called.
// In WAL mode, the first is streaming on return unless a transaction came before it.
func (r *rig) relay(publisher message.Publisher, cfg outbox.RelayConfig) (stop func()) {
	r.t.Helper()
	if cfg.Schema = r.Schema; cfg.Logger == nil {
		cfg.Logger = slog.New(r.log)
	}
	cfg.Mode = cmp.Or(cfg.Mode, r.mode)
	if direct := r.DirectURL(); direct != r.URL && cfg.WAL.Connection == nil {
		around, err := pgxpool.ParseConfig(direct)
		require.NoError(r.t, err)
		cfg.WAL.Connection = around
	}
	relay, err := r.newRelay(publisher, cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, <-done)
	})
	r.t.Cleanup(stop)
	if !r.busy.Swap(true) && cfg.Mode == outbox.ModeWAL {
		r.logged(streaming, 1)
	}
	return stop
}

// usePool gives the rig a pool of another configuration.
func (r *rig) usePool(cfg *pgxpool.Config) {
	r.t.Helper()
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(r.t, err)
	before := r.Pool
	r.Pool = pool
	r.t.Cleanup(func() {
		r.Pool = before
		pool.Close()
	})
}

func (r *rig) start() (stop func()) { return r.relay(r.broker, outbox.RelayConfig{}) }

func event(key, id string) outbox.Event {
	return outbox.Event{Topic: "orders", Key: key, ID: id, Payload: []byte(id)}
}

func numbered(key, prefix string, n int) (events []outbox.Event, ids []string) {
	for i := range n {
		id := fmt.Sprint(prefix, i)
		events, ids = append(events, event(key, id)), append(ids, id)
	}
	return events, ids
}

// begin returns an open transaction that has added the events.
func (r *rig) begin(events ...outbox.Event) pgx.Tx {
	r.t.Helper()
	r.busy.Store(true)
	tx, err := r.Pool.Begin(r.t.Context())
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	require.NoError(r.t, r.events.Add(r.t.Context(), tx, events...))
	return tx
}

func (r *rig) commit(events ...outbox.Event) {
	r.t.Helper()
	require.NoError(r.t, r.begin(events...).Commit(r.t.Context()))
}

// until waits for a condition in SQL.
func (r *rig) until(condition string) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		var met bool
		return r.Pool.QueryRow(r.t.Context(), r.SQL("SELECT "+condition)).Scan(&met) == nil && met
	}, patience, 10*time.Millisecond, condition)
}

const (
	nothingPending = `NOT EXISTS (SELECT FROM {schema}.outbox_pending)`
	noGaps         = `(SELECT isempty(gaps) FROM {schema}.outbox_cursor)`
	someoneLeads   = `EXISTS (SELECT FROM {schema}.outbox_lease)`
)

// await waits until the broker has n different events, and returns their ids in
// order of first arrival.
func (r *rig) await(n int) []string {
	r.t.Helper()
	timeout := time.After(patience)
	for {
		r.mu.Lock()
		ids, changed := slices.Clone(r.ids), r.changed
		r.mu.Unlock()
		if len(ids) >= n {
			return ids
		}
		select {
		case <-changed:
		case <-timeout:
			require.FailNow(r.t, "events did not arrive", "%d of %d", len(ids), n)
		}
	}
}

// broker is a plain Watermill publisher.
type broker struct {
	mu      sync.Mutex
	changed chan struct{}
	ids     []string
	first   map[string]*message.Message
	byKey   map[string][]string
	repeats int
	gate    func(topic string, msg *message.Message) error
}

// intercept has gate called before each message is taken.
func (b *broker) intercept(gate func(topic string, msg *message.Message) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gate = gate
}

func (b *broker) Publish(topic string, msgs ...*message.Message) error {
	for _, msg := range msgs {
		b.mu.Lock()
		gate := b.gate
		b.mu.Unlock()
		if gate != nil {
			if err := gate(topic, msg); err != nil {
				return err
			}
		}
		b.take(msg)
	}
	return nil
}

func (b *broker) take(msg *message.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.first == nil {
		b.first, b.byKey = map[string]*message.Message{}, map[string][]string{}
	}
	if b.first[msg.UUID] != nil {
		b.repeats++
		return
	}
	key := millrace.Key(msg)
	b.first[msg.UUID], b.ids, b.byKey[key] = msg, append(b.ids, msg.UUID), append(b.byKey[key], msg.UUID)
	close(b.changed)
	b.changed = make(chan struct{})
}

func (b *broker) Close() error { return nil }

func (b *broker) message(id string) *message.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.first[id]
}

func (b *broker) ofKey(key string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.byKey[key])
}

// gated is a publisher with a gate of its own in front of the broker.
type gated struct {
	*broker
	gate func(msg *message.Message) error
}

func (g gated) Publish(topic string, msgs ...*message.Message) error {
	if err := g.gate(msgs[0]); err != nil {
		return err
	}
	return g.broker.Publish(topic, msgs...)
}
