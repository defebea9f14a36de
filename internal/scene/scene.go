// Package scene sets up trouble for the tests of admin, its dashboard and its commands:
// a real relay, consumer and orchestrator that fail until they are mended.
package scene

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Hostile is text that is markup to a browser and commands to a terminal. Markup is
// the part of it that a saga's id may have.
const (
	Markup  = `"'><img src=x onerror="window.pwned=1"></pre><script>window.pwned=1</script>` + "\u202e"
	Hostile = Markup + "\x1b[2J\u009b"
)

// The broker refuses Refused until the scene is mended, and the consumer reads Orders.
const (
	Refused = "invoices"
	Orders  = "orders"
	replies = "replies"
)

// Scene is a schema with a broker in memory. Nothing runs until it is needed.
type Scene struct {
	testenv.Database
	Admin *admin.Admin
	// BeforeSend, if set before the relay starts, sees each record that it tries.
	BeforeSend func(context.Context, outbox.Record)

	t      *testing.T
	log    *slog.Logger
	mended atomic.Bool
	wire   *gochannel.GoChannel
	orders *saga.Orchestrator

	relay, consumer, orchestrator sync.Once

	mu      sync.Mutex
	sent    []outbox.Record
	handled []string
}

// New returns a scene on a schema of the test's own.
func New(t *testing.T) *Scene {
	t.Helper()
	s := &Scene{Database: testenv.DB(t), t: t, log: slog.New(slog.DiscardHandler)}
	s.wire = gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	var err error
	s.Admin, err = admin.New(s.Pool, admin.Config{Schema: s.Schema})
	require.NoError(t, err)
	return s
}

// Mend makes the broker take every topic, and handlers and steps succeed.
func (s *Scene) Mend() { s.mended.Store(true) }

// Add commits events. Each has its id for a payload, unless it has its own.
func (s *Scene) Add(events ...outbox.Event) {
	s.t.Helper()
	for i := range events {
		if events[i].Payload == nil {
			events[i].Payload = []byte(events[i].ID)
		}
	}
	require.NoError(s.t, pgx.BeginFunc(s.t.Context(), s.Pool, func(tx pgx.Tx) error {
		return outbox.Writer{Schema: s.Schema}.Add(s.t.Context(), tx, events...)
	}))
}

// Await waits for a query's one number to be want.
func (s *Scene) Await(want int, query string) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		var got int
		assert.NoError(c, s.Pool.QueryRow(s.t.Context(), s.SQL(query)).Scan(&got))
		assert.Equal(c, want, got, query)
	})
}

func (s *Scene) eventually(check func(*assert.CollectT)) {
	s.t.Helper()
	require.EventuallyWithT(s.t, check, 30*time.Second, 10*time.Millisecond)
}

func (s *Scene) background(run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, run(s.t.Context())) })
	s.t.Cleanup(running.Wait)
}

// Relay starts the relay, and waits until every event is sent or parked.
func (s *Scene) Relay() {
	s.t.Helper()
	s.relay.Do(func() {
		relay, err := outbox.NewRelay(s.Pool, broker{s}, outbox.RelayConfig{Schema: s.Schema, Logger: s.log})
		require.NoError(s.t, err)
		s.background(relay.Run)
	})
	s.Await(1, `SELECT count(*) FROM {schema}.outbox_lease, {schema}.outbox_cursor WHERE high >= (SELECT coalesce(max(seq), 0) FROM {schema}.outbox)`)
}

// Park adds events of one key to the Refused topic, and waits until they are parked.
// They are then not due for an hour, so only a repair moves them.
func (s *Scene) Park(key string, ids ...string) {
	s.t.Helper()
	events := make([]outbox.Event, len(ids))
	for i, id := range ids {
		events[i] = outbox.Event{ID: id, Topic: Refused, Key: key}
	}
	s.Add(events...)
	s.Relay()
	s.eventually(func(c *assert.CollectT) {
		// One that is due may be in flight, and would be given a new time.
		_, err := s.Pool.Exec(s.t.Context(), s.SQL(`UPDATE {schema}.outbox_parked SET retry_at = now() + interval '1 hour'
			WHERE retry_at > clock_timestamp() + interval '300 milliseconds'`))
		assert.NoError(c, err)
		var due bool
		assert.NoError(c, s.Pool.QueryRow(s.t.Context(), s.SQL(
			`SELECT EXISTS (SELECT FROM {schema}.outbox_parked WHERE retry_at < now() + interval '50 minutes')`)).Scan(&due))
		assert.False(c, due)
	})
}

type broker struct{ *Scene }

func (broker) Publish(string, ...*message.Message) error { return errors.ErrUnsupported }
func (broker) Close() error                              { return nil }

func (b broker) PublishBatch(ctx context.Context, records []outbox.Record) []error {
	errs, mended := make([]error, len(records)), b.mended.Load()
	for i, r := range records {
		if b.BeforeSend != nil {
			b.BeforeSend(ctx, r)
		}
		if r.Topic == Refused && !mended {
			errs[i] = fmt.Errorf("%w: no topic for %.200s", outbox.ErrRefused, r.Payload)
			continue
		}
		if r.Topic == replies {
			msg := message.NewMessage(r.ID, r.Payload)
			for _, h := range r.Headers {
				msg.Metadata[h.Key] = string(h.Value)
			}
			errs[i] = b.wire.Publish(replies, msg)
			continue
		}
		b.mu.Lock()
		b.sent = append(b.sent, r)
		b.mu.Unlock()
	}
	if errors.Join(errs...) == nil {
		return nil
	}
	return errs
}

// AwaitSent waits until the broker has exactly these events, in order, and returns
// them. A saga's own messages are left out.
func (s *Scene) AwaitSent(ids ...string) (records []outbox.Record) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		s.mu.Lock()
		defer s.mu.Unlock()
		var got []string
		for _, r := range s.sent {
			got = append(got, r.ID)
		}
		records = slices.Clone(s.sent)
		assert.Equal(c, ids, got)
	})
	return records
}

// Deliver hands messages of one key to the consumer "billing", whose handler fails
// with the payload as its error. Until it is mended, the first is a dead letter.
func (s *Scene) Deliver(key, payload string, ids ...string) {
	s.t.Helper()
	s.consumer.Do(func() {
		once, err := middleware.New(s.Pool, middleware.Config{Consumer: "billing", Schema: s.Schema, Logger: s.log})
		require.NoError(s.t, err)
		testenv.RunRouter(s.t, func(router *message.Router) {
			router.AddConsumerHandler("charge", Orders, once.Subscriber(s.wire), once.Handle(func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
				if !s.mended.Load() {
					return inbox.Permanent(fmt.Errorf("cannot charge %s", msg.Payload))
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				s.handled = append(s.handled, msg.UUID)
				return nil
			}))
		})
	})
	for _, id := range ids {
		msg := message.NewMessage(id, []byte(payload))
		msg.Metadata = message.Metadata{millrace.MetaKey: key, millrace.MetaTime: time.Now().Format(millrace.TimeLayout), "note": payload}
		require.NoError(s.t, s.wire.Publish(Orders, msg))
	}
}

// AwaitHandled waits until the handler has succeeded with exactly these events, in order.
func (s *Scene) AwaitHandled(ids ...string) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.Equal(c, ids, s.handled)
	})
}

// Stick starts a saga named "checkout", and waits until it is stuck at its second
// step, which fails with the id in its error.
func (s *Scene) Stick(id string) {
	s.t.Helper()
	type order struct{ Note string }
	succeed := saga.Local(func(context.Context, pgx.Tx, *order) error { return nil })
	checkout := saga.Definition[order]{Name: "checkout", Version: 1, Steps: []saga.Step[order]{
		{Name: "reserve", Do: succeed, Undo: succeed},
		{Name: "charge", Do: saga.Local(func(_ context.Context, _ pgx.Tx, o *order) error {
			if s.mended.Load() {
				return nil
			}
			return fmt.Errorf("the provider is down for %s", o.Note)
		})},
		{Name: "confirm", Do: succeed},
	}}
	s.orchestrator.Do(func() {
		var err error
		s.orders, err = saga.NewOrchestrator(s.Pool, saga.OrchestratorConfig{
			Consumer: "shop", ReplyTopic: replies, Schema: s.Schema, Logger: s.log,
			Inbox: inbox.Policy{MaxAttempts: 2, MinBackoff: time.Millisecond},
		}, checkout)
		require.NoError(s.t, err)
		testenv.RunRouter(s.t, func(router *message.Router) { s.orders.Register(router, s.wire) })
	})
	require.NoError(s.t, pgx.BeginFunc(s.t.Context(), s.Pool, func(tx pgx.Tx) error {
		_, err := checkout.Start(s.t.Context(), s.orders, tx, id, order{id})
		return err
	}))
	s.Relay()
	s.AwaitSaga(id, saga.Stuck)
}

// Fork starts a saga named "trip", whose parallel steps "approve" and "rest" wait for
// the signal "approved" and for an hour. No orchestrator runs it.
func (s *Scene) Fork(id string) {
	s.t.Helper()
	trip := saga.Definition[int]{Name: "trip", Version: 1, Steps: []saga.Step[int]{{Name: "wait", All: []saga.Step[int]{
		{Name: "approve", Do: saga.Await[int](saga.Signal[bool]{Name: "approved"}, nil), Timeout: time.Hour},
		{Name: "rest", Do: saga.Sleep[int](time.Hour)},
	}}}}
	trips, err := saga.NewOrchestrator(s.Pool, saga.OrchestratorConfig{Consumer: "travel", ReplyTopic: "trips", Schema: s.Schema}, trip)
	require.NoError(s.t, err)
	require.NoError(s.t, pgx.BeginFunc(s.t.Context(), s.Pool, func(tx pgx.Tx) error {
		_, err := trip.Start(s.t.Context(), trips, tx, id, 0)
		return err
	}))
}

// AwaitSaga waits until a saga has a status.
func (s *Scene) AwaitSaga(id string, status saga.Status) {
	s.t.Helper()
	s.eventually(func(c *assert.CollectT) {
		info, err := s.Admin.Sagas.Get(s.t.Context(), "checkout", id)
		assert.NoError(c, err)
		assert.Equal(c, status, info.Status)
	})
}
