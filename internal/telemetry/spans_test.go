package telemetry_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func requireChild(t *testing.T, parent, child sdktrace.ReadOnlySpan) {
	t.Helper()
	require.Equal(t, parent.SpanContext().SpanID(), child.Parent().SpanID(), "%s is not under %s", child.Name(), parent.Name())
}

func traceOf(msg *message.Message) trace.TraceID {
	return telemetry.OriginIn(msg.Metadata).Span().TraceID()
}

func TestOneTraceRunsFromTheRequestThroughARetry(t *testing.T) {
	r := newRig(t)
	r.relay(r.broker)
	r.consume(func(ctx context.Context, tx pgx.Tx, _ *message.Message) error {
		if middleware.Attempt(ctx) == 1 {
			return fmt.Errorf("%w: \xff", errBroken)
		}
		return r.events.Add(ctx, tx, outbox.Event{Topic: "stock"})
	})
	keys, err := httpkey.New(r.Pool, httpkey.Config{Schema: r.Schema, Optional: true, Caller: func(*http.Request) string { return "ann" }})
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("POST /orders", keys.Handle(func(_ http.ResponseWriter, req *http.Request, tx pgx.Tx) error {
		return r.events.Add(req.Context(), tx, order("a", "placed"))
	}))
	client, id := r.request()
	req := httptest.NewRequest(http.MethodPost, "/orders", nil)
	req.Header.Set("Traceparent", telemetry.OriginOf(client).Parent)
	req.Header.Set("Tracestate", "vendor=1")
	mux.ServeHTTP(httptest.NewRecorder(), req)

	server, created, attempts := r.spans(id, "POST /orders", 1)[0], r.spans(id, "create orders", 1)[0], r.spans(id, "process orders", 2)
	requireChild(t, server, created)
	requireChild(t, created, r.spans(id, "send orders", 1)[0])
	require.Equal(t, trace.SpanKindProducer, created.SpanKind())
	for i, attempt := range attempts {
		requireChild(t, created, attempt)
		require.Equal(t, trace.SpanKindConsumer, attempt.SpanKind())
		require.Equal(t, []string{fmt.Sprint(i + 1), "placed", "orders", "process"}, []string{
			attr(attempt, "millrace.attempt"), attr(attempt, "messaging.message.id"),
			attr(attempt, "messaging.destination.name"), attr(attempt, "messaging.operation.type"),
		})
	}
	require.Equal(t, []codes.Code{codes.Error, codes.Unset}, []codes.Code{attempts[0].Status().Code, attempts[1].Status().Code})
	require.True(t, utf8.ValidString(attempts[0].Status().Description))
	requireChild(t, attempts[1], r.spans(id, "create stock", 1)[0])

	stock := r.next("stock")
	require.Equal(t, id, traceOf(stock))
	require.Equal(t, "vendor=1", stock.Metadata["tracestate"])
}

func TestABatchLinksToItsMessagesAndEachKeepsItsOwnTrace(t *testing.T) {
	r := newRig(t)
	once := r.once()
	batchTrace := make(chan trace.TraceID, 1)
	handle := once.HandleBatch(middleware.BatchConfig{Workers: 1}, func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
		if len(msgs) < 2 {
			return errBroken
		}
		batchTrace <- trace.SpanContextFromContext(ctx).TraceID()
		for _, msg := range msgs {
			if err := r.events.Add(msg.Context(), tx, outbox.Event{Topic: "after-" + msg.UUID}); err != nil {
				return err
			}
		}
		return nil
	})
	traces := map[string]trace.TraceID{}
	var senders sync.WaitGroup
	for _, id := range []string{"a", "b", "c"} {
		var ctx context.Context
		ctx, traces[id] = r.request()
		msg := message.NewMessage(id, nil)
		msg.Metadata[millrace.MetaCorrelationID] = "work-" + id
		telemetry.OriginOf(ctx).Stamp(msg.Metadata)
		// Without a router the error comes back, so each is offered until it has company.
		senders.Go(func() {
			for since := time.Now(); len(batchTrace) == 0 && time.Since(since) < patience; {
				_ = handle(msg)
			}
		})
	}
	senders.Wait()
	require.Len(t, batchTrace, 1)

	links := r.spans(<-batchTrace, "process", 1)[0].Links()
	require.GreaterOrEqual(t, len(links), 2)
	r.reaches(float64(len(links)), "millrace_consumer_handled_total")
	r.relay(r.broker)
	for id, want := range traces {
		if slices.ContainsFunc(links, func(l sdktrace.Link) bool { return l.SpanContext.TraceID() == want }) {
			after := r.next("after-" + id)
			require.Equal(t, want, traceOf(after))
			require.Equal(t, "work-"+id, after.Metadata[millrace.MetaCorrelationID])
			require.Equal(t, id, after.Metadata[millrace.MetaCausationID])
			delete(traces, id)
		}
	}
	require.Len(t, traces, 3-len(links))
}

func TestAWaveLinksToTheSampledTracesOfItsEvents(t *testing.T) {
	r := newRig(t)
	first, a := r.request()
	second, b := r.request()
	unsampled := trace.ContextWithSpanContext(t.Context(), trace.SpanContextFromContext(first).WithTraceID(trace.TraceID{1}).WithTraceFlags(0))
	for _, ctx := range []context.Context{first, unsampled, second} {
		r.add(ctx, outbox.Event{Topic: r.Schema}, outbox.Event{Topic: r.Schema})
	}
	r.relay(r.broker)
	r.reaches(6, "millrace_relay_sent_total")

	spans := recorder.Ended()
	wave := spans[slices.IndexFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return s.Name() == "send "+r.Schema })]
	require.False(t, wave.Parent().IsValid())
	require.Equal(t, "6", attr(wave, "messaging.batch.message_count"))
	require.Len(t, wave.Links(), 2)
	require.Equal(t, []trace.TraceID{a, b}, []trace.TraceID{wave.Links()[0].SpanContext.TraceID(), wave.Links()[1].SpanContext.TraceID()})
}

func TestTracingChangesNeitherLimitsNorAGivenTrace(t *testing.T) {
	r := newRig(t)
	ctx, _ := r.request()
	r.add(ctx,
		outbox.Event{Topic: "full", Payload: make([]byte, outbox.MaxEventBytes)},
		outbox.Event{Topic: "orders", Headers: map[string]string{"traceparent": "not one"}})
	r.relay(r.broker)
	require.NotContains(t, r.next("full").Metadata, "traceparent")
	require.Equal(t, "not one", r.next("orders").Metadata["traceparent"])
	r.consume(func(context.Context, pgx.Tx, *message.Message) error { return nil })
	r.reaches(1, "millrace_consumer_handled_total")
}

func TestAMessageThatIsStoredFirstKeepsItsTrace(t *testing.T) {
	r := newRig(t)
	cfg := inbox.Config{Consumer: "inventory", Schema: r.Schema}
	publisher, err := inbox.NewPublisher(r.Pool, cfg)
	require.NoError(t, err)
	subscriber, err := inbox.NewSubscriber(r.Pool, cfg)
	require.NoError(t, err)
	ctx, id := r.request()
	msg := message.NewMessageWithContext(ctx, "hook", nil)
	require.NoError(t, publisher.Publish("hooks", msg))
	require.Empty(t, msg.Metadata, "the caller's message is left alone")

	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("hook", "hooks", subscriber, r.once().Handle(func(context.Context, pgx.Tx, *message.Message) error { return nil }))
	})
	requireChild(t, r.spans(id, "request", 1)[0], r.spans(id, "process hooks", 1)[0])
}

// The participant never answers the action, and answers the undo as one in another
// language might, with nothing but the saga's own headers.
func TestASagaKeepsItsTraceAndCorrelationPastATimeoutAndABareReply(t *testing.T) {
	r := newRig(t)
	same := func(data string) string { return data }
	trip := saga.Definition[string]{
		Name: "trip", Version: 1,
		Steps: []saga.Step[string]{{
			Name: "book", Timeout: time.Hour,
			Do:   saga.Send(saga.Command[string, saga.None]{Name: "book", Topic: "bookings"}, same),
			Undo: saga.Send(saga.Command[string, saga.None]{Name: "unbook", Topic: "refunds"}, same),
		}},
		OnEnd: func(ctx context.Context, tx pgx.Tx, _ string, _ saga.Outcome) error {
			return r.events.Add(ctx, tx, outbox.Event{Topic: "ended"})
		},
	}
	sagas, err := saga.NewOrchestrator(r.Pool,
		saga.OrchestratorConfig{Consumer: "trips", ReplyTopic: "replies", Schema: r.Schema, Logger: testenv.Logger(t)}, trip)
	require.NoError(t, err)
	r.gauges()
	r.relay(r.broker)
	testenv.RunRouter(r.t, func(router *message.Router) { sagas.Register(router, r.broker) })
	ctx, id := r.request()
	require.NoError(t, pgx.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		_, err := trip.Start(ctx, sagas, tx, "trip-1", "")
		return err
	}))
	r.Exec(t, `UPDATE {schema}.sagas SET started_at = started_at - interval '2 hours', due_at = now(), wake_at = now()`)

	undo := r.next("refunds")
	r.reaches(1, "millrace_sagas", "status", "compensating")
	reply := message.NewMessage("reply", nil)
	reply.Metadata = message.Metadata{"saga_name": "trip", "saga_id": "trip-1", "saga_token": undo.Metadata["saga_token"], "saga_outcome": "ok"}
	require.NoError(t, r.broker.Publish("replies", reply))

	ended := r.next("ended")
	for _, msg := range []*message.Message{r.next("bookings"), undo, ended} {
		require.Equal(t, id, traceOf(msg))
		require.Equal(t, "trip-1", msg.Metadata[millrace.MetaCorrelationID])
	}
	require.Equal(t, r.spans(id, "advance trip", 2)[0].Events()[0].Name, string(saga.TimedOut))
	require.NotEmpty(t, undo.Metadata[millrace.MetaCausationID])
	require.Equal(t, "reply", ended.Metadata[millrace.MetaCausationID])
}
