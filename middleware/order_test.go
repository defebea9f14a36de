package middleware_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

type sink struct{ taken atomic.Int64 }

func (s *sink) Publish(string, ...*message.Message) error { s.taken.Add(1); return nil }
func (*sink) Close() error                                { return nil }

type seenKeys struct{ sync.Map }

func (s *seenKeys) IsDuplicate(_ context.Context, key string) (bool, error) {
	_, seen := s.LoadOrStore(key, true)
	return seen, nil
}

// stockMiddleware is Watermill's own, and whether a message may end as a dead
// letter because of it.
var stockMiddleware = []struct {
	name  string
	loud  bool
	build func() message.HandlerMiddleware
}{
	{"Retry", false, func() message.HandlerMiddleware { return stock.Retry{MaxRetries: 2}.Middleware }},
	{"Timeout", false, func() message.HandlerMiddleware { return stock.Timeout(patience) }},
	{"Recoverer", false, func() message.HandlerMiddleware { return stock.Recoverer }},
	{"InstantAck", false, func() message.HandlerMiddleware { return stock.InstantAck }},
	{"IgnoreErrors", false, func() message.HandlerMiddleware { return stock.NewIgnoreErrors([]error{errBroken}).Middleware }},
	{"PoisonQueue", false, func() message.HandlerMiddleware {
		poison, _ := stock.PoisonQueue(&sink{}, "poison")
		return poison
	}},
	{"Duplicator", true, func() message.HandlerMiddleware { return stock.Duplicator }},
	{"Deduplicator", true, func() message.HandlerMiddleware { return (&stock.Deduplicator{Repository: &seenKeys{}}).Middleware }},
}

// The handler writes, fails the first time, and writes again. Under any two of
// Watermill's middleware, on either side of Millrace's, it must end with both
// writes made once, or with neither and a dead letter that says why.
func TestNoOrderOfMiddlewareCommitsHalfAChangeOrDoublesOne(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	type chain struct {
		source source
		loud   bool
	}
	chains := map[string]chain{}
	// An InstantAck further out answers before the work is done, so that is counted apart.
	var entered sync.WaitGroup
	var reached sync.Map
	millrace := func(next message.HandlerFunc) message.HandlerFunc {
		wrapped := once.Middleware(next)
		return func(m *message.Message) ([]*message.Message, error) {
			reached.Store(m.UUID, true)
			return wrapped(m)
		}
	}
	testenv.RunRouter(r.t, func(router *message.Router) {
		for _, a := range stockMiddleware {
			for _, b := range stockMiddleware {
				for at := range 3 {
					names := []string{a.name, b.name}
					names = append(names[:at:at], append([]string{"Millrace"}, names[at:]...)...)
					name := fmt.Sprint(names)
					chains[name] = chain{make(source), a.loud || b.loud}
					var failed atomic.Bool
					h := router.AddHandler(name, "orders-"+name, once.Subscriber(chains[name].source), "", nil, once.Handler(
						func(ctx context.Context, tx outbox.Tx, m *message.Message) ([]*message.Message, error) {
							if err := r.effect(ctx, tx, m); err != nil {
								return nil, err
							}
							if !failed.Swap(true) {
								return nil, errBroken
							}
							return nil, r.effect(ctx, tx, m)
						}))
					stack := []message.HandlerMiddleware{a.build(), b.build()}
					stack = append(stack[:at:at], append([]message.HandlerMiddleware{millrace}, stack[at:]...)...)
					done := sync.OnceFunc(entered.Done)
					entered.Add(1)
					h.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
						return func(m *message.Message) ([]*message.Message, error) {
							defer done()
							return next(m)
						}
					})
					h.AddMiddleware(stack...)
				}
			}
		}
	})
	for name, c := range chains {
		require.True(t, c.source.deliver(msg("k", name)), name)
	}
	entered.Wait()
	r.until(inboxAtRest)

	for name, c := range chains {
		writes := r.Int(t, `SELECT count(*) FROM {schema}.effects WHERE id = $1`, name)
		letters, err := r.dead.List(t.Context(), inbox.Filter{EventID: name}, inbox.Page{})
		require.NoError(t, err)
		if _, arrived := reached.Load(name); !arrived {
			// Retry calls nothing once the early Ack has ended the context, so Millrace never had the message.
			require.Equal(t, "[InstantAck Retry Millrace]", name)
			require.Zero(t, writes)
			continue
		}
		if len(letters) == 0 {
			require.EqualValues(t, 2, writes, name)
			continue
		}
		require.Regexp(t, "Duplicator|Deduplicator|dropped it or acked it early", letters[0].Error, name)
		if early := strings.Index(name, "InstantAck"); early >= 0 && early < strings.Index(name, "Millrace") {
			// The inbox has its answer before the handler has run, so either may win.
			require.Contains(t, []int64{0, 2}, writes, name)
			continue
		}
		require.True(t, c.loud, "%s: %s", name, letters[0].Error)
		require.Zero(t, writes, name)
	}
}

func TestAHandlerLeftRunningByAMiddlewareCommitsNothing(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	written := make(chan struct{})
	h := once.Handler(func(ctx context.Context, tx outbox.Tx, m *message.Message) ([]*message.Message, error) {
		err := r.effect(ctx, tx, m)
		own := message.NewMessageWithContext(ctx, m.UUID, nil)
		attemptEnded := func() bool { return engine.AttemptAt(own) == nil }
		assert.False(t, attemptEnded())
		close(written)
		// The handler stays at work until Millrace has seen the middleware return.
		assert.Eventually(t, attemptEnded, patience, time.Millisecond)
		return nil, err
	})
	_, err := once.Middleware(func(m *message.Message) ([]*message.Message, error) {
		go func() { _, _ = h(m) }()
		<-written
		return nil, nil
	})(msg("k", "a"))
	require.ErrorContains(t, err, "still running")
	require.Empty(t, r.effects())
}

func TestHandleInsideMiddlewareSharesItsTransaction(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		once := r.once()
		r.serve(once, once.Handle(r.effect), once.Middleware, once.Middleware)
		r.deliver(msg("k", "a"), msg("k", "a"))
		require.Equal(t, []string{"a"}, r.effects())
	})
}

type Reserve struct{ ID string }

func TestCQRSProcessorsTakeEffectOnce(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	marshaler := cqrs.JSONMarshaler{}
	var failed atomic.Bool
	record := func(name string) func(context.Context, *Reserve) error {
		return middleware.InTx(func(ctx context.Context, tx pgx.Tx, _ *Reserve) error {
			err := r.effect(ctx, tx, msg("k", name))
			if name == "command" && !failed.Swap(true) {
				return errBroken
			}
			return err
		})
	}
	sources := map[string]source{"command": make(source), "first": make(source), "second": make(source), "group": make(source)}
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddMiddleware(once.Middleware)
		commands, err := cqrs.NewCommandProcessorWithConfig(router, cqrs.CommandProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return "orders", nil },
			SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return once.Subscriber(sources[p.HandlerName]), nil
			},
			Marshaler: marshaler, AckCommandHandlingErrors: true,
		})
		require.NoError(t, err)
		require.NoError(t, commands.AddHandlers(cqrs.NewCommandHandler("command", record("command"))))

		events, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return "orders", nil },
			SubscriberConstructor: func(p cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return once.Subscriber(sources[p.HandlerName]), nil
			},
			Marshaler: marshaler,
		})
		require.NoError(t, err)
		require.NoError(t, events.AddHandlers(cqrs.NewEventHandler("first", record("first")), cqrs.NewEventHandler("second", record("second"))))

		groups, err := cqrs.NewEventGroupProcessorWithConfig(router, cqrs.EventGroupProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) { return "orders", nil },
			SubscriberConstructor: func(cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return once.Subscriber(sources["group"]), nil
			},
			Marshaler: marshaler,
		})
		require.NoError(t, err)
		require.NoError(t, groups.AddHandlersGroup("group", cqrs.NewGroupEventHandler(record("group 1")), cqrs.NewGroupEventHandler(record("group 2"))))
	})
	m, err := marshaler.Marshal(&Reserve{"o-1"})
	require.NoError(t, err)
	for range 2 {
		for _, s := range sources {
			require.True(t, s.deliver(m))
		}
	}
	r.until(inboxEmpty)
	require.ElementsMatch(t, []string{"command", "first", "second", "group 1", "group 2"}, r.effects())
}

func TestADeduplicatorCannotClaimARedeliveryThatItSwallowed(t *testing.T) {
	r := pgxRig(t)
	once := r.once(noInbox)
	h := once.Middleware((&stock.Deduplicator{Repository: &seenKeys{}}).Middleware(once.Handler(
		func(context.Context, outbox.Tx, *message.Message) ([]*message.Message, error) { return nil, errBroken })))
	_, err := h(msg("k", "a"))
	require.ErrorIs(t, err, errBroken)
	for range 2 {
		_, err = h(msg("k", "a"))
		require.ErrorContains(t, err, "Deduplicator")
	}
	require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.processed_events`))
}

func TestAMessageIsStoredAsItArrivedSoThatItIsDecodedOnce(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	var seen []string
	r.serve(once, once.Handle(func(_ context.Context, _ outbox.Tx, m *message.Message) error {
		seen = append(seen, string(m.Payload)+m.Metadata["decoded"])
		return errBroken
	}), func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			m.Payload, m.Metadata["decoded"] = m.Payload[8:], m.Metadata["decoded"]+"!"
			return next(m)
		}
	})
	sent := msg("k", "a")
	r.deliver(sent)
	require.True(t, sent.Equals(r.deadLetter().Message))
	require.Equal(t, []string{"of a!", "of a!", "of a!"}, seen)
}
