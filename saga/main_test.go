package saga_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 30 * time.Second

var quickly = inbox.Policy{MaxAttempts: 2, MinBackoff: time.Millisecond}

// shop is an orchestrator's schema and a participant's, each with its own relay.
type shop struct {
	testing.TB
	home, away testenv.Database
	broker     *gochannel.GoChannel
	orders     *saga.Orchestrator
	// share is the ShareTransactions of the orchestrators that are defined from now on.
	share bool
}

func newShop(t testing.TB, tune ...func(*pgxpool.Config)) *shop {
	s := &shop{TB: t, home: testenv.DB(t), away: testenv.DB(t), broker: gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)}
	t.Cleanup(func() { assert.NoError(t, s.broker.Close()) })
	for _, db := range []*testenv.Database{&s.home, &s.away} {
		for _, tune := range tune {
			cfg := db.Pool.Config()
			tune(cfg)
			pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			db.Pool = pool
		}
		db.Exec(t, `CREATE TABLE {schema}.effects (n serial, id text, what text)`)
		relay, err := outbox.NewRelay(db.Pool, s.broker, outbox.RelayConfig{Schema: db.Schema, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		s.run(relay.Run)
	}
	return s
}

func (s *shop) run(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s, run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	s.Cleanup(stop)
	return stop
}

// unclosable lets a router stop without taking the broker with it.
type unclosable struct{ message.Subscriber }

func (unclosable) Close() error { return nil }

func (s *shop) serve(register func(*message.Router, message.Subscriber)) (stop func()) {
	return testenv.RunRouter(s, func(router *message.Router) { register(router, unclosable{s.broker}) })
}

// define sets the orchestrator that starts sagas, and does not run it.
func (s *shop) define(definitions ...saga.AnyDefinition) *saga.Orchestrator {
	var err error
	s.orders, err = saga.NewOrchestrator(s.home.Pool, saga.OrchestratorConfig{
		Consumer: "orders", ReplyTopic: "replies", Schema: s.home.Schema, Inbox: quickly, Logger: testenv.Logger(s),
		ShareTransactions: s.share,
	}, definitions...)
	require.NoError(s, err)
	return s.orders
}

func (s *shop) orchestrate(definitions ...saga.AnyDefinition) (stop func()) {
	return s.serve(s.define(definitions...).Register)
}

func (s *shop) participate(cfg saga.ParticipantConfig, handlers ...saga.Handler) *saga.Participant {
	cfg.Consumer, cfg.Schema, cfg.Inbox, cfg.Logger = "warehouse", s.away.Schema, quickly, testenv.Logger(s)
	p, err := saga.NewParticipant(s.away.Pool, cfg, handlers...)
	require.NoError(s, err)
	s.serve(p.Register)
	return p
}

func (s *shop) start(d saga.Definition[string], id string) (started bool) {
	assert.NoError(s, pgx.BeginFunc(s.Context(), s.home.Pool, func(tx pgx.Tx) (err error) {
		started, err = d.Start(s.Context(), s.orders, tx, id, id)
		return err
	}))
	return started
}

func (s *shop) eventually(what string, holds func() bool) {
	s.Helper()
	require.Eventually(s, holds, patience, 5*time.Millisecond, what)
}

func (s *shop) until(id string, holds func(saga.Info) bool) (info saga.Info) {
	s.Helper()
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		var err error
		info, err = s.orders.Get(s.Context(), "trip", id)
		require.NoError(t, err)
		require.True(t, holds(info), "%s is %s: %v", id, info.Status, info.History)
	}, patience, 5*time.Millisecond)
	return info
}

func (s *shop) await(id string, status saga.Status) saga.Info {
	s.Helper()
	return s.until(id, func(info saga.Info) bool { return info.Status == status })
}

// expire lets the sagas' deadlines pass, by moving their starts back.
func (s *shop) expire() {
	s.home.Exec(s, `UPDATE {schema}.sagas SET started_at = started_at - interval '2 hours',
		due_at = due_at - interval '2 hours', wake_at = wake_at - interval '2 hours'`)
}

func note(ctx context.Context, tx pgx.Tx, db testenv.Database, what string) error {
	_, err := tx.Exec(ctx, db.SQL(`INSERT INTO {schema}.effects (id, what) VALUES ($1, $2)`), saga.ID(ctx), what)
	return err
}

func (s *shop) effects(db testenv.Database, id string) (all string) {
	require.NoError(s, db.Pool.QueryRow(s.Context(),
		db.SQL(`SELECT coalesce(string_agg(what, ', ' ORDER BY n), '') FROM {schema}.effects WHERE id = $1`), id).Scan(&all))
	return all
}

func command(name string) saga.Command[string, string] {
	return saga.Command[string, string]{Name: name, Topic: "bookings"}
}

func same(data string) string { return data }

// trip has a step for each name, whose command has that name and whose undo is "un" and it.
func (s *shop) trip(names ...string) saga.Definition[string] {
	d := saga.Definition[string]{Name: "trip", Version: 1}
	for _, name := range names {
		d.Steps = append(d.Steps, saga.Step[string]{
			Name: name, Timeout: time.Hour, Attempts: 2,
			Do:   saga.Call(command(name), same, func(data *string, result string) { *data += " " + result }),
			Undo: saga.Send(command("un"+name), same),
		})
	}
	d.OnEnd = func(ctx context.Context, tx pgx.Tx, _ string, outcome saga.Outcome) error {
		return note(ctx, tx, s.home, string(outcome.Status))
	}
	return d
}

// bookings handles the steps "a" and "b". Each handler notes its effect and then returns
// what then does, if that is set.
func (s *shop) bookings(then func(ctx context.Context, command string, action saga.PastAction) error) (handlers []saga.Handler) {
	run := func(ctx context.Context, tx pgx.Tx, what, command string, action saga.PastAction) error {
		if err := note(ctx, tx, s.away, what); err != nil || then == nil {
			return err
		}
		return then(ctx, command, action)
	}
	for _, name := range []string{"a", "b"} {
		handlers = append(handlers,
			saga.HandleCall(command(name), func(ctx context.Context, tx pgx.Tx, _ string) (string, error) {
				return name, run(ctx, tx, name, name, saga.PastAction{})
			}),
			saga.HandleUndo(command("un"+name), func(ctx context.Context, tx pgx.Tx, _ string, action saga.PastAction) error {
				what := "un" + name
				if !action.Committed {
					what += " of nothing"
				}
				return run(ctx, tx, what, "un"+name, action)
			}))
	}
	return handlers
}

// tap returns the commands one by one, for a test that plays the participant.
func (s *shop) tap() (next func(command string) *message.Message) {
	commands, err := s.broker.Subscribe(s.Context(), "bookings")
	require.NoError(s, err)
	return func(command string) *message.Message {
		s.Helper()
		select {
		case msg := <-commands:
			msg.Ack()
			require.Equal(s, command, msg.Metadata[millrace.MetaType])
			return msg
		case <-time.After(patience):
			require.FailNow(s, "no command came", command)
			return nil
		}
	}
}

// answer replies with nothing but what the manual says of the wire format.
func (s *shop) answer(command *message.Message, outcome, payload string) {
	h := command.Metadata
	reply := message.NewMessage(outbox.NewID(), []byte(payload))
	reply.Metadata = message.Metadata{
		millrace.MetaKey: h["saga_id"], "saga_name": h["saga_name"], "saga_id": h["saga_id"],
		"saga_token": h["saga_token"], "saga_outcome": outcome,
	}
	require.NoError(s, s.broker.Publish(h["saga_reply_to"], reply))
}
