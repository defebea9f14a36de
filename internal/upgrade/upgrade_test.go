package upgrade_test

import (
	"context"
	_ "embed"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/upgrade/shop"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

//go:embed testdata/released.sql
var released string

// downtime is long enough for what was put off by an hour to be due: retries, a delayed event and a saga's deadline.
const downtime = 2 * time.Hour

var completed = []string{"reserve", "charge", "ship from shelf 7", "completed"}

// wanted is every effect, from before the upgrade and after it, by key and in order.
// A saga's id says where it stood at the upgrade.
var wanted = map[string][]string{
	"ann":     {"handled 1", "handled 2", "unread", "pending", "new"},
	"bob":     {"dead letter", "behind the dead letter", "pending", "new"},
	"cy":      {"retrying", "behind the retry", "pending", "new"},
	"dee":     {"after the discarded", "new"},
	"eve":     {"in a gap", "new"},
	"fay":     {"delayed"},
	"invoice": {"parked", "behind the parked", "pending", "new"},
	"webhook": {"stored 1", "stored 2", "new"},
	"http":    {"first", "new"},

	"finished":          completed,
	"stuck":             completed,
	"command-in-outbox": completed,
	"command-on-topic":  completed,
	"command-stored":    completed,
	"reply-in-outbox":   completed,
	"reply-on-topic":    completed,
	"undo-on-topic":     {"reserve", "release, committed=true", "compensated"},
	"overdue":           {"reserve", "refund, committed=false", "release, committed=true", "compensated"},
}

func TestWorkLeftByTheReleasedVersionIsFinishedOnceAndInOrder(t *testing.T) {
	env, ctx := millracetest.New(t), t.Context()
	restore(t, env)
	require.NoError(t, millrace.Migrate(ctx, env.Pool, millrace.MigrateConfig{}))
	refillBroker(t, env)
	service, err := shop.New(env.Pool, env.Logger, false)
	require.NoError(t, err)

	for _, key := range []string{"ann", "bob", "cy", "dee", "eve"} {
		env.Add(outbox.Event{Topic: shop.Orders, Key: key, Payload: []byte("new")})
	}
	env.Add(outbox.Event{Topic: shop.Invoices, Key: "invoice", Payload: []byte("new")})
	repeatWebhook(t, env)
	repeatRequest(t, service)
	repeatStart(t, env, service)
	run(t, env, service)

	// The dead letter holds its key until it is retried, while the other keys finish.
	awaitEffects(t, env, "ann", "cy", "dee")
	require.Empty(t, effects(t, env)["bob"])
	dead, err := inbox.NewStore(env.Pool, "")
	require.NoError(t, err)
	retried, err := dead.Retry(ctx, inbox.Filter{Consumer: shop.Billing, Error: "the account is closed"})
	require.NoError(t, err)
	require.Equal(t, 1, retried)
	require.NoError(t, service.Sagas.Resume(ctx, "order", "stuck"))

	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, wanted, effects(c, env)) }, env.Patience, 20*time.Millisecond)
	env.WaitFor(func() bool { return env.Int(`SELECT count(*) FROM millrace.outbox_pending`) == 0 })
	require.Equal(t, 1, env.Int(`SELECT millrace.cancel('next month')::int`), "an event that is not due stays delayed")
	letters := env.DeadLetters()
	require.Len(t, letters, 1, "only the overdue saga's command is left")
	require.Equal(t, shop.Warehouse, letters[0].Consumer)
	require.Equal(t, wanted, effects(t, env))
}

// restore puts the dump in place of the schema that millracetest has migrated.
func restore(t *testing.T, env *millracetest.Env) {
	t.Helper()
	env.Exec(`DROP SCHEMA millrace CASCADE`)
	// A connection of its own, since a dump changes its session's settings.
	conn, err := pgx.Connect(t.Context(), env.URL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), moved(t, released, time.Now().Add(-downtime)))
	require.NoError(t, err)
}

var (
	// dateAndTime is a timestamp column or a header, without the fraction of a second. Years such as 0001 are limits in functions.
	dateAndTime = regexp.MustCompile(`2\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d`)
	sagaBirth   = regexp.MustCompile(`"born":\d+`)
)

// moved returns the dump as if it had been made at another time. Each time keeps its length, so packed headers stay whole.
func moved(t *testing.T, dump string, to time.Time) string {
	t.Helper()
	parse := func(text string) (at time.Time, layout string) {
		layout = "2006-01-02" + text[10:11] + "15:04:05"
		at, err := time.Parse(layout, text)
		require.NoError(t, err)
		return at, layout
	}
	made, _ := parse(dateAndTime.FindString(dump))
	by := to.Sub(made).Truncate(time.Second)
	dump = dateAndTime.ReplaceAllStringFunc(dump, func(text string) string {
		at, layout := parse(text)
		return at.Add(by).Format(layout)
	})
	return sagaBirth.ReplaceAllStringFunc(dump, func(field string) string {
		name, value, _ := strings.Cut(field, ":")
		born, err := strconv.ParseInt(value, 10, 64)
		require.NoError(t, err)
		return name + ":" + strconv.FormatInt(born+int64(by.Seconds()), 10)
	})
}

// refillBroker gives the broker all that it had before the upgrade. The groups have no
// offsets, so what was handled then comes again, and only the stored claims can stop it.
func refillBroker(t *testing.T, env *millracetest.Env) {
	t.Helper()
	env.CreateTopics(shop.Orders, shop.Invoices, shop.Commands, shop.Replies)
	rows, _ := env.Pool.Query(t.Context(), `SELECT id, topic, key, payload, header_names, header_values FROM on_broker ORDER BY n`)
	records, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r outbox.Record, err error) {
		var names, values []string
		err = row.Scan(&r.ID, &r.Topic, &r.Key, &r.Payload, &names, &values)
		for i, name := range names {
			r.Headers = append(r.Headers, outbox.Header{Key: name, Value: []byte(values[i])})
		}
		return r, err
	})
	require.NoError(t, err)
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: env.Brokers, Logger: env.Logger})
	require.NoError(t, err)
	defer publisher.Close()
	require.Nil(t, publisher.PublishBatch(t.Context(), records))
}

func repeatWebhook(t *testing.T, env *millracetest.Env) {
	t.Helper()
	webhooks, err := inbox.NewPublisher(env.Pool, inbox.Config{Consumer: shop.Billing, Logger: env.Logger})
	require.NoError(t, err)
	defer webhooks.Close()
	for _, id := range []string{"stored 1", "new"} {
		msg := message.NewMessage(id, []byte(id))
		msg.Metadata[millrace.MetaKey] = "webhook"
		require.NoError(t, webhooks.Publish(shop.Webhooks, msg))
	}
}

func repeatRequest(t *testing.T, service *shop.Shop) {
	t.Helper()
	replayed := service.Post(t.Context(), "first", "tea")
	require.Equal(t, http.StatusCreated, replayed.Code)
	require.Equal(t, "true", replayed.Header().Get(httpkey.ReplayedHeader))
	require.Equal(t, "/orders/first", replayed.Header().Get("Location"))
	require.Equal(t, "placed", replayed.Body.String())
	require.Equal(t, http.StatusUnprocessableEntity, service.Post(t.Context(), "first", "coffee").Code)
	require.Equal(t, http.StatusCreated, service.Post(t.Context(), "new", "tea").Code)
}

func repeatStart(t *testing.T, env *millracetest.Env, service *shop.Shop) {
	t.Helper()
	require.NoError(t, pgx.BeginFunc(t.Context(), env.Pool, func(tx pgx.Tx) error {
		started, err := service.Order().Start(t.Context(), service.Sagas, tx, "finished", shop.Order{ID: "finished"})
		assert.False(t, started, "a finished saga keeps its id")
		return err
	}))
}

func run(t *testing.T, env *millracetest.Env, service *shop.Shop) {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	service.Register(router, env.Subscriber)
	stored, err := inbox.NewSubscriber(env.Pool, inbox.Config{Consumer: shop.Billing, Logger: env.Logger})
	require.NoError(t, err)
	service.RegisterWebhooks(router, stored)
	env.Run(router.Run)
	env.StartRelay()
}

func effects(t require.TestingT, env *millracetest.Env) (byKey map[string][]string) {
	const query = `SELECT json_object_agg(key, whats) FROM (SELECT key, json_agg(what ORDER BY n) AS whats FROM effects GROUP BY key) e`
	require.NoError(t, env.Pool.QueryRow(context.Background(), query).Scan(&byKey))
	return byKey
}

func awaitEffects(t *testing.T, env *millracetest.Env, keys ...string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		got := effects(c, env)
		for _, key := range keys {
			assert.Equal(c, wanted[key], got[key])
		}
	}, env.Patience, 20*time.Millisecond)
}
