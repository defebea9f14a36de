package millracetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

const accounts = `CREATE TABLE accounts (name text PRIMARY KEY, frozen boolean, deposits text DEFAULT '');
	INSERT INTO accounts VALUES ('ann', false), ('bob', true)`

// deposit appends a digit, so that one number shows a loss, a repeat or a wrong order.
// It fails after its writes, which must then be rolled back.
func deposit(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	name := millrace.Key(msg)
	if err := (outbox.Writer{}).Add(ctx, tx, outbox.Event{Topic: "receipts." + name, Key: name, Payload: msg.Payload}); err != nil {
		return err
	}
	var frozen bool
	err := tx.QueryRow(ctx, `UPDATE accounts SET deposits = deposits || $2 WHERE name = $1 RETURNING frozen`, name, string(msg.Payload)).Scan(&frozen)
	if err == nil && frozen {
		return errors.New("the account is frozen")
	}
	return err
}

func startBank(t *testing.T, env *millracetest.Env, policy inbox.Policy) {
	t.Helper()
	env.CreateTopics("deposits", "receipts.ann", "receipts.bob")
	once, err := middleware.New(env.Pool, middleware.Config{Consumer: "bank", Inbox: policy, Logger: env.Logger})
	require.NoError(t, err)
	router := message.NewDefaultRouter(watermill.NewSlogLogger(env.Logger))
	router.AddConsumerHandler("deposit", "deposits", once.Subscriber(env.Subscriber("bank")), once.Handle(deposit))
	env.Run(router.Run)
	env.StartRelay()
}

func digit(name string, n int) outbox.Event {
	return outbox.Event{ID: fmt.Sprint(name, "-", n), Topic: "deposits", Key: name, Payload: fmt.Append(nil, n)}
}

// This takes the writer, the relay, Kafka, the middleware and the inbox together, by
// their public API alone.
func TestCommittedEventsTakeEffectOnceAndInOrderThroughADeadLetter(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, accounts)
	startBank(t, env, inbox.Policy{MaxAttempts: 2, MinBackoff: time.Millisecond})
	deposits := func(name string) int {
		return env.Int(`SELECT ('0' || deposits)::bigint FROM accounts WHERE name = $1`, name)
	}

	changedMind := errors.New("changed my mind")
	require.ErrorIs(t, pgx.BeginFunc(t.Context(), env.Pool, func(tx pgx.Tx) error {
		require.NoError(t, outbox.Writer{}.Add(t.Context(), tx, digit("ann", 9), digit("bob", 9)))
		return changedMind
	}), changedMind)
	for _, n := range []int{1, 2, 1, 2, 3} { // the repeats have the ids of the first two
		env.Add(digit("bob", n), digit("ann", n))
	}

	env.WaitFor(func() bool { return deposits("ann")%10 == 3 })
	require.Equal(t, 123, deposits("ann"))
	env.WaitFor(func() bool {
		dead := env.DeadLetters()
		return len(dead) == 1 && dead[0].Waiting >= 2
	})
	dead := env.DeadLetters()[0]
	require.Equal(t, []any{"bob-1", 2, "the account is frozen"}, []any{dead.EventID, dead.Attempts, dead.Error})
	require.Zero(t, deposits("bob"))
	env.RequireEvents("receipts.bob")

	env.Exec(`UPDATE accounts SET frozen = false`)
	env.RetryDeadLetters()
	env.WaitFor(func() bool { return deposits("bob")%10 == 3 })
	require.Equal(t, 123, deposits("bob"))
	require.Empty(t, env.DeadLetters())

	receipts := subscribe(t, env, "receipts.bob")
	for _, n := range []string{"1", "2", "3"} {
		receipt := receipts()
		require.Equal(t, n, string(receipt.Payload))
		require.Equal(t, "bob-"+n, receipt.Metadata[millrace.MetaCausationID])
	}
	require.Len(t, env.Events("receipts.bob"), 3)
}

func subscribe(t *testing.T, env *millracetest.Env, topic string) (next func() *message.Message) {
	t.Helper()
	messages, err := env.Subscriber("reader").Subscribe(t.Context(), topic)
	require.NoError(t, err)
	return func() *message.Message {
		t.Helper()
		select {
		case msg := <-messages:
			msg.Ack()
			return msg
		case <-time.After(env.Patience):
			t.Fatalf("no message came on %s", topic)
			return nil
		}
	}
}

func TestMessageIsWhatTheRelayDelivers(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	env.CreateTopics("orders")
	env.StartRelay()
	next := subscribe(t, env, "orders")
	for _, event := range []outbox.Event{
		{ID: "bare", Topic: "orders"},
		{
			ID: "full", Topic: "orders", Key: "k", Type: "placed", Version: 2, AggregateType: "order", CorrelationID: "c",
			Payload: []byte("tea"), Headers: map[string]string{"h": "v", millrace.MetaType: "overruled"},
		},
	} {
		env.Add(event)
		delivered, made := next(), millracetest.Message(event)
		require.WithinDuration(t, millrace.Time(delivered), millrace.Time(made), time.Hour)
		delete(delivered.Metadata, millrace.MetaPosition)
		delivered.Metadata[millrace.MetaTime] = made.Metadata[millrace.MetaTime]
		require.Equal(t, []any{delivered.UUID, delivered.Payload, delivered.Metadata}, []any{made.UUID, made.Payload, made.Metadata})
	}
	require.NotEqual(t, millracetest.Message(outbox.Event{}).UUID, millracetest.Message(outbox.Event{}).UUID)
}

func TestPatienceWithoutItsUnitIsRefused(t *testing.T) {
	t.Parallel()
	s, env := spyOn(t)
	env.Patience = 30
	require.Contains(t, s.failure(func() { env.WaitFor(func() bool { return true }) }), "Env.Patience is 30ns")
}

func TestAWaitThatFailsSaysWhatIsHeldUp(t *testing.T) {
	t.Parallel()
	s, env := spyOn(t)
	env.Exec(accounts)
	giveUp := func() string {
		defer func(patience time.Duration) { env.Patience = patience }(env.Patience)
		env.Patience = time.Millisecond
		return s.failure(func() { env.WaitFor(func() bool { return false }) })
	}
	require.Contains(t, giveUp(), "is the router running")
	require.Contains(t, s.failure(env.RetryDeadLetters), "no dead letter")

	env.Add(digit("bob", 1), digit("bob", 2))
	require.Contains(t, giveUp(), `topic "deposits" has 2 unsent events: is a relay running?`)

	startBank(t, env, inbox.Policy{MinBackoff: time.Hour, MaxBackoff: time.Hour})
	require.Empty(t, s.failure(func() {
		env.WaitFor(func() bool { return env.Int(`SELECT count(*) FROM millrace.inbox`) == 2 })
	}))
	require.Contains(t, giveUp(), `handler "deposit" is retrying event "bob-1" of key "bob" after 1 attempts: the account is frozen`)
}
