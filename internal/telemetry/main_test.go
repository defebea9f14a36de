// The tests of every package's telemetry are here, because they set the global providers.
package telemetry_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

const patience = 30 * time.Second

var (
	registry = prometheus.NewRegistry()
	recorder = tracetest.NewSpanRecorder()
)

// No propagator is set: a tracer provider must be enough.
func TestMain(m *testing.M) {
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		panic(err)
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))
	testenv.Main(m)
}

// rig is a schema and a broker.
type rig struct {
	testenv.Database
	t      *testing.T
	events outbox.Writer
	broker *gochannel.GoChannel
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	db := testenv.DB(t)
	r := &rig{db, t, outbox.Writer{Schema: db.Schema}, gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)}
	t.Cleanup(func() { assert.NoError(t, r.broker.Close()) })
	return r
}

func (r *rig) run(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// gated asks before each message goes to the broker.
type gated struct {
	message.Publisher
	gate func(*message.Message) error
}

func (g gated) Publish(topic string, msgs ...*message.Message) error {
	if err := g.gate(msgs[0]); err != nil {
		return err
	}
	return g.Publisher.Publish(topic, msgs...)
}

func (r *rig) relay(publisher message.Publisher) (stop func()) {
	relay, err := outbox.NewRelay(r.Pool, publisher, outbox.RelayConfig{Schema: r.Schema, Logger: testenv.Logger(r.t)})
	require.NoError(r.t, err)
	return r.run(relay.Run)
}

var quickly = inbox.Policy{MaxAttempts: 2, MinBackoff: time.Millisecond}

func (r *rig) once() *middleware.Once {
	once, err := middleware.New(r.Pool, middleware.Config{Consumer: "inventory", Schema: r.Schema, Inbox: quickly, Logger: testenv.Logger(r.t)})
	require.NoError(r.t, err)
	return once
}

func (r *rig) consume(fn func(context.Context, pgx.Tx, *message.Message) error) {
	once := r.once()
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("reserve", "orders", once.Subscriber(r.broker), once.Handle(fn))
	})
}

func (r *rig) add(ctx context.Context, events ...outbox.Event) {
	r.t.Helper()
	require.NoError(r.t, pgx.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error { return r.events.Add(ctx, tx, events...) }))
}

func order(key, id string) outbox.Event { return outbox.Event{Topic: "orders", Key: key, ID: id} }

func (r *rig) gauges() {
	a, err := admin.New(r.Pool, admin.Config{Schema: r.Schema})
	require.NoError(r.t, err)
	registration, err := a.RegisterMetrics()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, registration.Unregister()) })
}

// values returns the value or the count of each series that has the labels, given
// as names and values in turn.
func values(t require.TestingT, name string, labels ...string) (found []float64) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			matched := 0
			for _, label := range m.GetLabel() {
				for pair := range slices.Chunk(labels, 2) {
					if pair[0] == label.GetName() && pair[1] == label.GetValue() {
						matched += 2
					}
				}
			}
			if family.GetName() == name && matched == len(labels) {
				found = append(found, m.GetCounter().GetValue()+m.GetGauge().GetValue()+float64(m.GetHistogram().GetSampleCount()))
			}
		}
	}
	return found
}

// reaches waits until the schema's one such series has a value.
func (r *rig) reaches(want float64, name string, labels ...string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(c *assert.CollectT) {
		require.Equal(c, []float64{want}, values(c, name, append(labels, "schema", r.Schema)...), name)
	}, patience, 20*time.Millisecond)
}

// request starts a trace, as a server would.
func (r *rig) request() (context.Context, trace.TraceID) {
	ctx, span := otel.Tracer("test").Start(r.t.Context(), "request")
	span.End()
	return ctx, span.SpanContext().TraceID()
}

// spans waits until a trace has n ended spans of a name.
func (r *rig) spans(id trace.TraceID, name string, n int) (found []sdktrace.ReadOnlySpan) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(c *assert.CollectT) {
		found = slices.DeleteFunc(recorder.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.SpanContext().TraceID() != id || s.Name() != name })
		require.Len(c, found, n, name)
	}, patience, 10*time.Millisecond)
	return found
}

func attr(span sdktrace.ReadOnlySpan, key string) string {
	for _, kv := range span.Attributes() {
		if string(kv.Key) == key {
			return kv.Value.String()
		}
	}
	return ""
}

func (r *rig) next(topic string) *message.Message {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	msgs, err := r.broker.Subscribe(ctx, topic)
	require.NoError(r.t, err)
	msg := <-msgs
	require.NotNil(r.t, msg, "nothing came on %s", topic)
	msg.Ack()
	return msg
}
