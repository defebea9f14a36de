package typed_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"encoding/xml"
	"errors"
	"math/big"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 30 * time.Second

func event(name, version, payload string) *message.Message {
	msg := message.NewMessage("id", []byte(payload))
	msg.Metadata = message.Metadata{millrace.MetaType: name, millrace.MetaVersion: version}
	return msg
}

func TestWhatBecomesOfEachEvent(t *testing.T) {
	t.Parallel()
	unversioned := typed.Define[string]("count", 0)
	count := typed.Upcast(typed.Upcast(unversioned, 1, strconv.Atoi), 3, func(n int) ([]int, error) { return []int{n}, nil })
	for name, c := range map[string]struct {
		cfg  typed.Config
		msg  *message.Message
		want any
		err  error
	}{
		"current":             {msg: event("count", "3", "[1, 2]"), want: []int{1, 2}},
		"one step":            {msg: event("count", "1", "7"), want: []int{7}},
		"no version, two":     {msg: event("count", "", `"7"`), want: []int{7}},
		"as typed":            {msg: event(" Count\r\n", " 01\r\n", "7"), want: []int{7}},
		"in JSON quotes":      {cfg: typed.Config{IgnoreUnknown: true}, msg: event(`"\u0063ount"`, `"1"`, "7"), want: []int{7}},
		"quoted twice":        {cfg: typed.Config{IgnoreUnknown: true}, msg: event(`"\"count\""`, "1", "7"), want: []int{7}},
		"in an array":         {cfg: typed.Config{IgnoreUnknown: true}, msg: event(`["count"]`, "1", "7"), err: typed.ErrUnknownType},
		"in a binary frame":   {cfg: typed.Config{IgnoreUnknown: true}, msg: event("\xa1\x05count", "1", "7"), err: typed.ErrUnknownType},
		"byte order marks":    {msg: event("\uFEFFcount", "\uFEFF1", "\uFEFF7"), want: []int{7}},
		"null after a mark":   {msg: event("count", "1", "\uFEFFnull"), err: typed.ErrUnreadable},
		"bare tombstone":      {msg: message.NewMessage("id", nil)},
		"added field":         {msg: event("order.placed", "2", `{"cents": 5, "new": 1}`), want: Placed{Cents: 5}},
		"other encoding":      {cfg: typed.Config{Unmarshal: xml.Unmarshal}, msg: event("count", "1", "<n>7</n>"), want: []int{7}},
		"ignored":             {cfg: typed.Config{Ignore: []string{"seen"}}, msg: event("seen", "9", "?")},
		"unknown, ignored":    {cfg: typed.Config{IgnoreUnknown: true}, msg: event("seen", "9", "?")},
		"unknown":             {msg: event("seen", "1", "{}"), err: typed.ErrUnknownType},
		"no type":             {cfg: typed.Config{IgnoreUnknown: true}, msg: event("", "1", "{}"), err: typed.ErrUnknownType},
		"newer":               {cfg: typed.Config{IgnoreUnknown: true}, msg: event("count", "4", "[1]"), err: typed.ErrUnknownVersion},
		"skipped version":     {msg: event("count", "2", "7"), err: typed.ErrUnknownVersion},
		"no version, not 0":   {msg: event("order.placed", "", "{}"), err: typed.ErrUnknownVersion},
		"not a version":       {msg: event("count", "v1", `"7"`), err: typed.ErrUnknownVersion},
		"another's payload":   {msg: event("count", "3", "7"), err: typed.ErrUnreadable},
		"null":                {msg: event("order.placed", "2", " null\n"), err: typed.ErrUnreadable},
		"empty":               {msg: event("order.placed", "2", ""), err: typed.ErrUnreadable},
		"upcast that refuses": {msg: event("count", "0", `"seven"`), err: typed.ErrUnreadable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			handle, err := typed.Handler(c.cfg,
				typed.On(count, func(_ context.Context, got *any, e []int) error { *got = e; return nil }),
				typed.On(placed, func(_ context.Context, got *any, e Placed) error { *got = e; return nil }))
			require.NoError(t, err)
			var got any
			err = handle(t.Context(), &got, c.msg)
			require.ErrorIs(t, err, c.err)
			require.Equal(t, c.want, got)
			require.Equal(t, c.err != nil, retry.Policy{MaxAttempts: 2}.Judge(1, err).Dead)
		})
	}
}

func TestTombstonesGoToTheirRoute(t *testing.T) {
	t.Parallel()
	onPlaced := typed.On(placed, func(context.Context, *[]string, Placed) error { return nil })
	handle, err := typed.Handler(typed.Config{}, onPlaced, typed.OnTombstone(func(_ context.Context, deleted *[]string, key string) error {
		*deleted = append(*deleted, key)
		return nil
	}))
	require.NoError(t, err)
	bare, withType := event("", "", ""), event("order.placed", "2", "")
	var deleted []string
	for i, msg := range []*message.Message{bare, withType} {
		msg.Payload = nil
		msg.Metadata.Set(millrace.MetaKey, strconv.Itoa(i))
		require.NoError(t, handle(t.Context(), &deleted, msg))
	}
	require.Equal(t, []string{"0", "1"}, deleted)

	handle, err = typed.Handler(typed.Config{}, onPlaced)
	require.NoError(t, err)
	require.ErrorIs(t, handle(t.Context(), &deleted, withType), typed.ErrUnreadable, "an event of a handled type is never dropped")
}

func TestALargeIntegerInAnUntypedFieldKeepsItsDigits(t *testing.T) {
	t.Parallel()
	loose := typed.Define[map[string]any]("loose", 0)
	handle, err := typed.Handler(typed.Config{}, typed.On(loose, func(_ context.Context, got *any, e map[string]any) error {
		*got = e["id"]
		return nil
	}))
	require.NoError(t, err)
	var got any
	require.NoError(t, handle(t.Context(), &got, event("loose", "", `{"id": 1152921504606846977}`)))
	require.Equal(t, json.Number("1152921504606846977"), got)
}

func TestAHandlersErrorIsItsOwn(t *testing.T) {
	t.Parallel()
	busy := errors.New("busy")
	handle, err := typed.Handler(typed.Config{}, typed.On(placed, func(context.Context, any, Placed) error { return busy }))
	require.NoError(t, err)
	require.Same(t, busy, handle(t.Context(), nil, event("order.placed", "2", "{}")))
}

func TestMistakesInDeclarationsAreRefused(t *testing.T) {
	t.Parallel()
	fn := func(context.Context, any, int) error { return nil }
	same := func(n int) (int, error) { return n, nil }
	n := typed.Define[int]("n", 1)
	for want, routes := range map[string][]typed.Route[any]{
		"at least one":   nil,
		"no name":        {typed.On(typed.Upcast(typed.Type[int]{}, 2, same), fn)},
		"negative":       {typed.On(typed.Define[int]("n", -1), fn)},
		"cannot follow":  {typed.On(typed.Upcast(typed.Upcast(n, 1, same), 2, same), fn)},
		"step to":        {typed.On(typed.Upcast[int, int](n, 2, nil), fn)},
		"handler is nil": {typed.On[any](n, nil)},
		"twice":          {typed.On(n, fn), typed.On(typed.Upcast(n, 2, same), fn)},
		"ignore it too":  {typed.On(typed.Define[int]("Ignored", 1), fn)},
	} {
		_, err := typed.Handler(typed.Config{Ignore: []string{"ignored"}}, routes...)
		require.ErrorContains(t, err, want)
	}
	_, err := typed.Define[*int]("n", 1).Event("numbers", "", nil)
	require.ErrorContains(t, err, "null")
}

func TestANewerVersionWaitsForTheDeploy(t *testing.T) {
	t.Parallel()
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		db := testenv.DB(t)
		once, err := middleware.New(db.Pool, middleware.Config{Consumer: "billing", Schema: db.Schema, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		deploy(t, db, once)
	})
	t.Run("database/sql", func(t *testing.T) {
		t.Parallel()
		db := testenv.DB(t)
		std := stdlib.OpenDBFromPool(db.Pool)
		t.Cleanup(func() { std.Close() })
		once, err := middleware.NewSQL(std, middleware.Config{Consumer: "billing", Schema: db.Schema, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		deploy[*sql.Tx](t, db, once)
	})
}

func deploy[T any](t *testing.T, db testenv.Database, once *middleware.Consumer[T]) {
	ctx := t.Context()
	cents := make(chan int64, 10)
	next := func() int64 {
		select {
		case n := <-cents:
			return n
		case <-time.After(patience):
			return -1
		}
	}
	start := func(route typed.Route[T]) (stop func()) {
		handle, err := typed.Handler(typed.Config{}, route)
		require.NoError(t, err)
		broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
		stopRouter := testenv.RunRouter(t, func(router *message.Router) {
			router.AddConsumerHandler("charge", "orders", once.Subscriber(broker), once.Handle(handle))
		})
		relay, err := outbox.NewRelay(db.Pool, broker, outbox.RelayConfig{Schema: db.Schema, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		relaying, cancel := context.WithCancel(ctx)
		var relayed sync.WaitGroup
		relayed.Go(func() { assert.NoError(t, relay.Run(relaying)) })
		return func() {
			cancel()
			relayed.Wait()
			stopRouter()
		}
	}
	add := func(e outbox.Event, err error) {
		require.NoError(t, err)
		tx, err := db.Pool.Begin(ctx)
		require.NoError(t, err)
		defer tx.Rollback(ctx)
		require.NoError(t, outbox.Writer{Schema: db.Schema}.Add(ctx, tx, e))
		require.NoError(t, tx.Commit(ctx))
	}
	add(placed.Event("orders", "a", Placed{Cents: 150}))
	add(placedV1.Event("orders", "a", PlacedV1{Euros: 2}))
	add(placedV1.Event("orders", "b", PlacedV1{Euros: 3}))

	stop := start(typed.On(placedV1, func(_ context.Context, _ T, e PlacedV1) error { cents <- e.Euros * 100; return nil }))
	assert.EqualValues(t, 300, next(), "another key goes on")
	assert.Eventually(t, func() bool {
		return db.Int(t, `SELECT count(*) FROM {schema}.outbox_pending`) == 0
	}, patience, 10*time.Millisecond)
	stop()
	require.Empty(t, cents, "the event behind the newer one waits")

	defer start(typed.On(placed, func(_ context.Context, _ T, e Placed) error { cents <- e.Cents; return nil }))()
	dead, err := inbox.NewStore(db.Pool, db.Schema)
	require.NoError(t, err)
	retried, err := dead.Retry(ctx, inbox.Filter{Consumer: "billing", Error: typed.ErrUnknownVersion.Error()})
	require.NoError(t, err)
	require.Equal(t, 1, retried)
	require.Equal(t, []int64{150, 200}, []int64{next(), next()})
}

// encoding/json calls a method on a pointer only if it can take the value's address.
func TestAFieldThatMarshalsByPointerIsWritten(t *testing.T) {
	t.Parallel()
	type transfer struct{ Amount big.Int }
	e, err := typed.Define[transfer]("transfer", 1).Event("transfers", "", transfer{*big.NewInt(1200)})
	require.NoError(t, err)
	require.JSONEq(t, `{"Amount": 1200}`, string(e.Payload))
}
