package admin

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/millrace-go/millrace/internal/telemetry"
)

// collectTimeout leaves a scrape time to report the rest when the database hangs.
const collectTimeout = 4 * time.Second

// report takes one value of a gauge, with its label if it has one.
type report func(value float64, labels ...attribute.KeyValue)

type gauge struct {
	name, unit, description string
	read                    func(Status, report)
}

var gauges = []gauge{
	{"outbox.pending", "{event}", "Committed events that are neither sent nor parked", func(s Status, r report) { r(float64(s.Outbox.Pending)) }},
	{"outbox.pending.age", "s", "Age of the oldest pending event", func(s Status, r report) { r(s.Age(s.Outbox.OldestPending).Seconds()) }},
	{"outbox.parked", "{event}", "Events that the broker refused, and those behind them", func(s Status, r report) { r(float64(s.Outbox.Parked)) }},
	{"outbox.parked.age", "s", "Age of the oldest parked event", func(s Status, r report) { r(s.Age(s.Outbox.OldestParked).Seconds()) }},
	{"outbox.delayed", "{event}", "Delayed events that have yet to join the log", func(s Status, r report) { r(float64(s.Outbox.Delayed)) }},
	{"outbox.overdue.age", "s", "Time since the most overdue delayed event fell due", func(s Status, r report) { r(s.Age(s.Outbox.OldestOverdue).Seconds()) }},
	{"outbox.gaps", "{gap}", "Ranges of the log that an open transaction may still fill", func(s Status, r report) { r(float64(s.Outbox.Gaps)) }},
	{"outbox.gap.age", "s", "Age of the oldest gap", func(s Status, r report) { r(s.Age(s.Outbox.OldestGap).Seconds()) }},
	{"outbox.leased", "{relay}", "1 if some relay holds the lease, and 0 if none does", func(s Status, r report) { r(one(s.Outbox.Leader != nil)) }},

	{"inbox.stored", "{message}", "Stored messages, dead letters included", eachConsumer(func(_ Status, c Consumer) float64 { return float64(c.Stored) })},
	{"inbox.dead_letters", "{message}", "Messages that are out of attempts", eachConsumer(func(_ Status, c Consumer) float64 { return float64(c.DeadLetters) })},
	{"inbox.held.age", "s", "Time for which the oldest held key has been held", eachConsumer(func(s Status, c Consumer) float64 { return s.Age(c.OldestHeld).Seconds() })},

	{"handler.instances", "{instance}", "Instances that run the handler and report on it", eachHandler(func(_ Status, h Handler) float64 { return float64(len(h.Instances)) })},
	{"handler.seen.age", "s", "Time since an instance last reported", eachHandler(func(s Status, h Handler) float64 { return s.Age(h.SeenAt).Seconds() })},
	{"handler.state", "{handler}", "1 for the state that the handler is in", func(s Status, r report) {
		for _, h := range s.Handlers {
			r(1, append(h.labels(), attribute.String("state", string(h.State)))...)
		}
	}},
	{"handler.lag", "{message}", "Records that the handler's group has yet to finish", func(s Status, r report) {
		for _, h := range s.Handlers {
			if h.Lag != nil {
				r(float64(*h.Lag), h.labels()...)
			}
		}
	}},
	{"handler.lag.age", "s", "Age of the oldest event that the handler has yet to finish", eachHandler(func(_ Status, h Handler) float64 { return h.LagSeconds })},
	{"handler.success.age", "s", "Time since a message last took effect", func(s Status, r report) {
		for _, h := range s.Handlers {
			if !h.LastSuccess.IsZero() {
				r(s.Age(h.LastSuccess).Seconds(), h.labels()...)
			}
		}
	}},
	{"handler.rate", "{message}", "Messages that take effect each second, on all instances", eachHandler(func(_ Status, h Handler) float64 { return h.Rate })},
	{"handler.retrying", "{message}", "Messages that wait for another attempt", eachHandler(func(_ Status, h Handler) float64 { return float64(h.Retrying) })},
	{"handler.breaker_open", "{breaker}", "1 if every key fails on some instance", eachHandler(func(_ Status, h Handler) float64 { return one(h.BreakerOpen) })},

	{"sagas", "{saga}", "Sagas that have a status", func(s Status, r report) {
		for _, c := range s.Sagas {
			r(float64(c.Count), attribute.String("status", string(c.Status)))
		}
	}},
	{"sagas.overdue.age", "s", "Time for which a saga has been due with no orchestrator looking at it", func(s Status, r report) { r(s.Age(s.OldestUnwatched).Seconds()) }},
	{"table.size", "By", "Size of a table with its indexes", eachTable(func(t Table) int64 { return t.Bytes })},
	{"table.rows", "{row}", "PostgreSQL's estimate of a table's rows", eachTable(func(t Table) int64 { return t.Rows })},
}

func eachConsumer(value func(Status, Consumer) float64) func(Status, report) {
	return func(s Status, r report) {
		for _, c := range s.Consumers {
			r(value(s, c), attribute.String("consumer", c.Name))
		}
	}
}

func eachHandler(value func(Status, Handler) float64) func(Status, report) {
	return func(s Status, r report) {
		for _, h := range s.Handlers {
			r(value(s, h), h.labels()...)
		}
	}
}

func (h Handler) labels() []attribute.KeyValue {
	return []attribute.KeyValue{attribute.String("consumer", h.Consumer), attribute.String("handler", h.Name), attribute.String("topic", h.Topic)}
}

func eachTable(value func(Table) int64) func(Status, report) {
	return func(s Status, r report) {
		for _, t := range s.Tables {
			r(float64(value(t)), attribute.String("table", t.Name))
		}
	}
}

func one(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// RegisterMetrics reports the [Admin.Status] as gauges of OpenTelemetry's global
// meter provider, read at each collection until it is unregistered. Call it in a
// process other than the relay too, so that the backlog is seen when no relay is alive.
//
// If the status cannot be read, millrace.status.up is 0 and the other gauges are
// left out, since an old value would pass for a healthy one.
func (a *Admin) RegisterMetrics() (metric.Registration, error) {
	meter := telemetry.Meter()
	up := telemetry.Checked(meter.Float64ObservableGauge("millrace.status.up",
		metric.WithDescription("1 if the tables could be read, and 0 if not")))
	instruments, all := make([]metric.Float64ObservableGauge, len(gauges)), []metric.Observable{up}
	for i, g := range gauges {
		instruments[i] = telemetry.Checked(meter.Float64ObservableGauge("millrace."+g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description)))
		all = append(all, instruments[i])
	}
	schema := attribute.String("schema", string(a.schema))

	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, collectTimeout)
		defer cancel()
		status, err := a.Status(ctx)
		o.ObserveFloat64(up, one(err == nil), metric.WithAttributes(schema))
		if err != nil {
			// The error is not returned: that would keep a periodic reader from exporting any of the program's metrics.
			otel.Handle(err)
			return nil
		}
		for i, g := range gauges {
			g.read(status, func(value float64, labels ...attribute.KeyValue) {
				o.ObserveFloat64(instruments[i], value, metric.WithAttributes(append(labels, schema)...))
			})
		}
		return nil
	}, all...)
	if err != nil {
		return nil, fmt.Errorf("admin: register the metrics: %w", err)
	}
	return registration, nil
}
