package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/wire"
)

// meters are a relay's instruments. They record for each wave, never for each event.
type meters struct {
	sent, failures, retries, repeats, interruptions metric.Int64Counter
	latency, duration                               metric.Float64Histogram

	schema                    attribute.KeyValue
	all, refused, unavailable *telemetry.Labels
	topics                    *telemetry.Family
}

func newMeters(name pg.Schema) *meters {
	schema := attribute.String("schema", string(name))
	return &meters{
		sent:          telemetry.Counter("millrace.relay.sent", "event", "Events that the broker acknowledged"),
		failures:      telemetry.Counter("millrace.relay.broker.failures", "wave", "Waves of which the broker did not take every event"),
		retries:       telemetry.Counter("millrace.relay.retries", "event", "Events that the broker did not take, to be sent again"),
		repeats:       telemetry.Counter("millrace.relay.repeats", "event", "Acknowledged events that will be sent again, because progress could not be saved"),
		interruptions: telemetry.Counter("millrace.relay.interruptions", "interruption", "Times the relay lost the database or its lease"),
		latency:       telemetry.Seconds("millrace.relay.latency", "Time from joining the outbox to the broker's acknowledgement, for a sample of each wave"),
		duration:      telemetry.Seconds("millrace.relay.broker.duration", "Time the broker took over a wave"),

		schema:      schema,
		all:         telemetry.NewLabels(schema),
		refused:     telemetry.NewLabels(schema, attribute.String("reason", "refused")),
		unavailable: telemetry.NewLabels(schema, attribute.String("reason", "unavailable")),
		topics:      telemetry.NewFamily("topic", schema),
	}
}

// observe reports the relay's leadership until stop is called.
func (r *Relay) observe(ctx context.Context) (stop func()) {
	m, meter := r.meters, telemetry.Meter()
	m.failures.Add(ctx, 0, m.refused.Add...)
	m.failures.Add(ctx, 0, m.unavailable.Add...)
	for _, counter := range []metric.Int64Counter{m.retries, m.repeats, m.interruptions} {
		counter.Add(ctx, 0, m.all.Add...)
	}
	// Not a gauge, so that several relays in one process add up.
	leader := telemetry.Checked(meter.Int64ObservableUpDownCounter("millrace.relay.leader",
		metric.WithUnit("{relay}"), metric.WithDescription("1 while the relay leads, and 0 while it does not")))
	callback := telemetry.Checked(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		var leading int64
		if r.State() == Leading {
			leading = 1
		}
		o.ObserveInt64(leader, leading, metric.WithAttributes(m.schema))
		return nil
	}, leader))
	return func() {
		r.state.Store(Stopped)
		if callback != nil {
			_ = callback.Unregister()
		}
	}
}

func (r *Relay) interrupted(ctx context.Context) {
	r.state.Store(Interrupted)
	r.meters.interruptions.Add(ctx, 1, r.meters.all.Add...)
}

// publish is PublishBatch, measured and traced.
func (r *Relay) publish(ctx context.Context, records []wire.Record) (errs []error) {
	traced, span := traceSend(ctx, records)
	started := time.Now()
	errs = r.publisher.PublishBatch(traced, records)
	if errs != nil && len(errs) != len(records) {
		miscount := fmt.Errorf("PublishBatch returned %d errors for %d records, and must return nil or one for each", len(errs), len(records))
		errs = slices.Repeat([]error{miscount}, len(records))
	}
	var first error
	var failed int64
	for _, err := range errs {
		if err != nil {
			failed++
			if first == nil {
				first = err
			}
		}
	}
	telemetry.End(span, first)

	m := r.meters
	m.duration.Record(traced, time.Since(started).Seconds(), m.all.Record...)
	m.countSent(ctx, records, errs)
	m.sampleLatency(ctx, records, errs)
	if failed > 0 && ctx.Err() == nil {
		reason := m.unavailable
		if errors.Is(first, wire.ErrRefused) {
			reason = m.refused
		}
		m.failures.Add(ctx, 1, reason.Add...)
		m.retries.Add(ctx, failed, m.all.Add...)
	}
	return errs
}

func (m *meters) countSent(ctx context.Context, records []wire.Record, errs []error) {
	if !m.sent.Enabled(ctx) {
		return
	}
	counts := map[string]*int64{}
	var topic string
	var count *int64
	for i := range records {
		if errs != nil && errs[i] != nil {
			continue
		}
		if count == nil || records[i].Topic != topic {
			topic = records[i].Topic
			count = counts[topic]
			if count == nil {
				count = new(int64)
				counts[topic] = count
			}
		}
		*count++
	}
	for topic, count := range counts {
		m.sent.Add(ctx, *count, m.topics.Of(topic).Add...)
	}
}

// latencySamples bounds the events of a wave that are timed. They are evenly spaced
// from the first, which has waited longest.
const latencySamples = 32

func (m *meters) sampleLatency(ctx context.Context, records []wire.Record, errs []error) {
	if !m.latency.Enabled(ctx) {
		return
	}
	now := time.Now()
	for i := 0; i < len(records); i += (len(records) + latencySamples - 1) / latencySamples {
		added, err := time.Parse(millrace.TimeLayout, string(headerOf(&records[i], millrace.MetaTime)))
		if err == nil && (errs == nil || errs[i] == nil) {
			// The database's clock may be ahead of this one.
			m.latency.Record(ctx, max(now.Sub(added), 0).Seconds(), m.all.Record...)
		}
	}
}

func (m *meters) repeated(ctx context.Context, events int) {
	m.repeats.Add(ctx, int64(events), m.all.Add...)
}

// sendCounts counts a term's events of the log, to tell how many the next term will repeat.
type sendCounts struct {
	// acknowledged by the broker, passed by the sent position, and saved with it.
	acknowledged, passed, saved atomic.Int64
}

func (t *sendCounts) acknowledge(records []wire.Record, errs []error) {
	count := len(records)
	for _, err := range errs {
		if err != nil {
			count--
		}
	}
	t.acknowledged.Add(int64(count))
}

func (t *sendCounts) pass()        { t.passed.Store(t.acknowledged.Load()) }
func (t *sendCounts) unsaved() int { return int(t.acknowledged.Load() - t.saved.Load()) }
