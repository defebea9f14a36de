// Package telemetry is what Millrace's metrics and spans have in common. It uses
// OpenTelemetry's API and global providers, and so does nothing until the program
// sets them.
package telemetry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const scope = "github.com/millrace-go/millrace"

// Meter returns the global provider's meter for Millrace.
func Meter() metric.Meter { return otel.Meter(scope) }

// Counter returns a counter. The unit names what is counted, such as "event".
func Counter(name, unit, description string) metric.Int64Counter {
	return Checked(Meter().Int64Counter(name, metric.WithUnit("{"+unit+"}"), metric.WithDescription(description)))
}

// Seconds returns a histogram for times from a millisecond to five minutes.
func Seconds(name, description string) metric.Float64Histogram {
	return Checked(Meter().Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300)))
}

// Checked hands an error to OpenTelemetry's handler: trouble with an instrument is
// no reason to stop the work, and the instrument is usable all the same.
func Checked[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

// Labels are the attributes of one series, in the forms that record without allocating.
type Labels struct {
	Add    []metric.AddOption
	Record []metric.RecordOption
}

// NewLabels is too slow to call for each measurement.
func NewLabels(attrs ...attribute.KeyValue) *Labels {
	set := metric.WithAttributeSet(attribute.NewSet(attrs...))
	return &Labels{Add: []metric.AddOption{set}, Record: []metric.RecordOption{set}}
}

// A label takes at most MaxValues values, and then Other for all the rest.
const (
	MaxValues = 100
	Other     = "_other"
)

// Family is the series that differ in one label.
type Family struct {
	key    string
	shared []attribute.KeyValue
	adding sync.Mutex
	known  atomic.Pointer[map[string]*Labels]
}

// NewFamily returns the series that have the shared attributes and a value for key.
func NewFamily(key string, shared ...attribute.KeyValue) *Family {
	f := &Family{key: key, shared: shared}
	f.known.Store(&map[string]*Labels{Other: f.labels(Other)})
	return f
}

func (f *Family) labels(value string) *Labels {
	return NewLabels(append(slices.Clone(f.shared), attribute.String(f.key, value))...)
}

// Of returns the series of a value.
func (f *Family) Of(value string) *Labels {
	if l := f.find(value); l != nil {
		return l
	}
	f.adding.Lock()
	defer f.adding.Unlock()
	if f.find(value) == nil {
		known := maps.Clone(*f.known.Load())
		known[value] = f.labels(value)
		f.known.Store(&known)
	}
	return f.find(value)
}

func (f *Family) find(value string) *Labels {
	known := *f.known.Load()
	if l := known[value]; l != nil || len(known) <= MaxValues {
		return l
	}
	return known[Other]
}

// Chore returns the function that counts a failure of some background work. The
// series starts at zero, since Prometheus sees no increase in one that starts at one.
func Chore(name string) (failed func()) {
	failures := Counter("millrace.chore.failures", "failure", "Failures of background work, such as deleting old rows")
	labels := NewLabels(attribute.String("chore", name))
	failures.Add(context.Background(), 0, labels.Add...)
	return func() { failures.Add(context.Background(), 1, labels.Add...) }
}
