package service_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
)

type nothing struct{}

var pack = saga.Command[nothing, saga.None]{Name: "pack.v1", Topic: "commands"}

func packing(local saga.Action[nothing]) saga.Definition[nothing] {
	return saga.Definition[nothing]{Name: "packing", Version: 1, Steps: []saga.Step[nothing]{
		{Name: "pack", Do: saga.Send(pack, func(n nothing) nothing { return n })},
		{Name: "close", Do: local},
	}}
}

func TestEveryKindOfHandlerTakesEffectOnceInItsOwnGroupAndAddsToTheServicesSchema(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := w.config()
	cfg.Schema, cfg.Topics = " Shop ", topics("orders", "commands", "replies", "done")
	cfg.Consumer.Inbox = inbox.Policy{MinBackoff: time.Millisecond}
	svc := w.service(cfg)
	does := func(kind string) func(context.Context, pgx.Tx, *message.Message) error {
		return func(ctx context.Context, tx pgx.Tx, _ *message.Message) error { return announce(ctx, tx, "done", kind) }
	}
	placed := typed.Define[nothing]("order.placed", 1)

	svc.Handle("plain", "orders", does("plain"))
	svc.Handle("shared", "orders", does("shared"), middleware.Shared())
	svc.Handle("stored", "orders", func(ctx context.Context, tx pgx.Tx, _ *message.Message) error {
		if middleware.Attempt(ctx) < 5 {
			return errors.New("not yet")
		}
		return announce(ctx, tx, "done", "stored")
	})
	svc.HandleLazy("lazy", "orders", func(ctx context.Context, begin func() (pgx.Tx, error), _ *message.Message) error {
		tx, err := begin()
		if err != nil {
			return err
		}
		return announce(ctx, tx, "done", "lazy")
	})
	svc.HandleBatch("batch", "orders", middleware.BatchConfig{}, func(ctx context.Context, tx pgx.Tx, _ []*message.Message) error {
		return announce(ctx, tx, "done", "batch")
	})
	svc.HandleTyped("typed", "orders", typed.Config{}, typed.On(placed, func(ctx context.Context, tx pgx.Tx, _ nothing) error {
		return announce(ctx, tx, "done", "typed")
	}))
	svc.Router().AddConsumerHandler("own", "orders", svc.Consumer().Subscriber(svc.Subscriber("own")), svc.Consumer().Handle(does("own")))
	var passed atomic.Int64
	svc.Router().AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			passed.Add(1)
			return next(msg)
		}
	})

	definition := packing(saga.Local(func(ctx context.Context, tx pgx.Tx, _ *nothing) error { return announce(ctx, tx, "done", "local") }))
	sagas, err := svc.Orchestrator(saga.OrchestratorConfig{ReplyTopic: "replies"}, definition)
	require.NoError(t, err)
	svc.Participant(saga.ParticipantConfig{}, saga.Handle(pack, func(ctx context.Context, tx pgx.Tx, _ nothing) error {
		return announce(ctx, tx, "done", "participant")
	}))
	svc.Route("POST /orders", svc.Idempotent(httpkey.Config{Caller: anyone}, func(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		if _, err := definition.Start(r.Context(), sagas, tx, "order-1", nothing{}); err != nil {
			return err
		}
		return announce(r.Context(), tx, "done", "route")
	}))
	svc.Go(func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, svc.Pool(), func(tx pgx.Tx) error { return announce(ctx, tx, "done", "task") })
	})
	require.NoError(t, svc.InTx(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
		event := outbox.Event{ID: "twice", Topic: "orders", Key: "order-1", Type: "order.placed", Version: 1, Payload: []byte("{}")}
		return outbox.Writer{}.Add(ctx, tx, event, event)
	}))

	stop, wait := w.start(svc.Run)
	for range 2 {
		status, body := call("POST", w.routesURL()+"/orders")
		require.Equal(t, http.StatusOK, status, body)
	}
	kinds := []string{"plain", "shared", "stored", "lazy", "batch", "typed", "own", "local", "participant", "route", "task"}
	w.WaitFor(func() bool {
		return w.Int(`SELECT count(*) FROM (SELECT topic FROM shop.outbox UNION ALL SELECT topic FROM millrace.outbox) o WHERE topic = 'done'`) >= len(kinds)
	})
	require.ElementsMatch(t, []string{
		"shop.plain", "shop.shared", "shop.stored", "shop.lazy", "shop.batch", "shop.typed", "shop.own", "shop.saga.replies", "shop.saga.commands",
	}, w.groups())
	stop()
	require.NoError(t, wait())

	rows, _ := w.Pool.Query(t.Context(), `SELECT key FROM shop.outbox WHERE topic = 'done'`)
	done, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	require.ElementsMatch(t, kinds, done)
	require.Equal(t, len(kinds), w.records("done"))
	require.GreaterOrEqual(t, passed.Load(), int64(9))
	require.Equal(t, 2, w.Int(`SELECT count(DISTINCT handler) FROM shop.processed_events
		WHERE consumer = 'shop' AND handler IN ('saga:replies', 'saga:commands')`), "sagas keep the names that they have on any router")
}

func TestAServiceRunsOnDatabaseSQLAlone(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, `CREATE TABLE shipped (id text)`)
	served := env.ServeSQL(service.Config{Name: "shop"}, func(svc *service.SQL, _ *sql.DB) error {
		require.Nil(t, svc.Pool())
		definition := packing(saga.Local(func(ctx context.Context, tx *sql.Tx, _ *nothing) error {
			return svc.Outbox().Add(ctx, outbox.SQL(tx), outbox.Event{ID: "by saga", Topic: "orders"})
		}))
		sagas, err := svc.Orchestrator(saga.OrchestratorConfig{ReplyTopic: "replies"}, definition)
		require.NoError(t, err)
		svc.Participant(saga.ParticipantConfig{}, saga.Handle(pack, func(context.Context, *sql.Tx, nothing) error { return nil }))
		svc.Route("POST /orders", svc.Idempotent(httpkey.Config{Caller: anyone}, func(_ http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
			_, err := definition.Start(r.Context(), sagas, outbox.SQL(tx), "order-1", nothing{})
			return err
		}))
		svc.Handle("ship", "orders", func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO shipped VALUES ($1)`, msg.UUID)
			return err
		})
		add := func(id string, result error) error {
			return svc.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
				return errors.Join(svc.Outbox().Add(ctx, outbox.SQL(tx), outbox.Event{ID: id, Topic: "orders"}), result)
			})
		}
		require.ErrorIs(t, add("rolled back", sql.ErrNoRows), sql.ErrNoRows)
		return add("by hand", nil)
	})
	status, body := call("POST", served.URL+"/orders")
	require.Equal(t, http.StatusOK, status, body)
	env.WaitFor(func() bool { return env.Int(`SELECT count(*) FROM shipped`) >= 2 })
	env.RequireEvents("orders", outbox.Event{ID: "by hand"}, outbox.Event{ID: "by saga"})
}

func TestAnotherBrokerNeedsNoKafka(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	broker := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	cfg := w.config()
	cfg.Kafka, cfg.Publisher = kafka.PublisherConfig{}, broker
	cfg.Subscriber = func(string, string, kafka.SubscriberConfig) (message.Subscriber, error) { return broker, nil }
	svc := w.service(cfg)
	svc.Handle("ship", "orders", ignore)
	w.start(svc.Run)
	w.Add(outbox.Event{Topic: "orders"})
	w.WaitFor(func() bool { return w.Int(`SELECT count(*) FROM millrace.processed_events`) == 1 })
}

func TestRunNamesEveryMistakeAndStartsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	svc := w.service(w.config())
	svc.Handle("ship", "orders", ignore)
	svc.Handle(" ship\n", "returns", ignore)
	svc.Handle(" ", "orders", ignore)
	svc.Handle("bill", "new orders", ignore)
	svc.Handle("pack", "orders", nil)
	svc.HandleTyped("sort", "orders", typed.Config{})
	svc.Participant(saga.ParticipantConfig{})
	svc.Route("POST /orders", svc.Idempotent(httpkey.Config{}, nil))
	svc.Go(func(context.Context) error { panic("a task was started") })
	_, err := svc.Orchestrator(saga.OrchestratorConfig{Schema: "other"})
	require.ErrorContains(t, err, `its Schema is "other", but the service's is "millrace"`)

	err = svc.Run(t.Context())
	for _, mistake := range []string{
		`already has a handler named "ship"`, `handler "": it needs a name`, `handler "bill": "new orders" is not a legal topic`,
		`handler "pack": its function is nil`, `handler "sort": typed:`, `participant: saga:`, `set Caller`,
	} {
		require.ErrorContains(t, err, mistake)
	}
	require.ErrorContains(t, svc.Run(t.Context()), "called twice")
	require.Panics(t, func() { svc.Handle("late", "orders", ignore) })
}

func TestTwoHandlersOfATopicCannotShareAGroup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	svc := w.service(w.config())
	svc.Handle("ship", "orders", ignore)
	svc.Router().AddConsumerHandler("own", "orders", svc.Subscriber("ship"), func(*message.Message) error { return nil })
	require.ErrorContains(t, svc.Run(t.Context()), `two handlers of topic "orders" have the group "shop.ship"`)
}
