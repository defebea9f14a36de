package dashboard

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/pause"
)

const maxSamples = 720

// Run reads the status for the charts until ctx ends, and then returns nil. It is
// optional: without it they cover only the time for which the overview was open.
func (d *Dashboard) Run(ctx context.Context) error {
	var running sync.WaitGroup
	for _, s := range d.schemas {
		running.Go(func() { s.sample(ctx) })
	}
	running.Wait()
	return nil
}

func (s *schema) sample(ctx context.Context) {
	for {
		// A failure leaves a break in the charts, and the overview shows its cause.
		if status, err := s.admin.Status(ctx); err == nil {
			s.history.add(status)
		}
		if !pause.For(ctx, s.history.step()) {
			return
		}
	}
}

type sample struct {
	at           time.Time
	pending, age float64
}

// history is the latest samples, in memory.
type history struct {
	length  time.Duration
	mu      sync.Mutex
	samples []sample
}

func (h *history) step() time.Duration { return h.length / maxSamples }

// add keeps at most two samples a step, however many people are looking.
func (h *history) add(s admin.Status) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.samples); n == 0 || s.At.Sub(h.samples[n-1].at) >= h.step()/2 {
		h.samples = append(h.samples, sample{s.At, float64(s.Outbox.Pending), s.Age(s.Outbox.OldestPending).Seconds()})
	}
	h.samples = slices.DeleteFunc(h.samples, func(old sample) bool { return s.At.Sub(old.at) > h.length })
	return slices.Clone(h.samples)
}

// chart is one series, drawn in a box of 1000 by 100.
type chart struct {
	Title, Peak, Top, Middle, Span string
	Line, Area                     string
}

func (h *history) charts(samples []sample) []chart {
	seconds := func(v float64) string { return display.Age(time.Duration(v * float64(time.Second))) }
	count := func(v float64) string { return display.Number(int64(v)) }
	return []chart{
		h.chart("Pending events", samples, func(s sample) float64 { return s.pending }, roundCount, count),
		h.chart("Age of the oldest", samples, func(s sample) float64 { return s.age }, roundSeconds, seconds),
	}
}

func (h *history) chart(title string, samples []sample, value func(sample) float64, round func(float64) float64, label func(float64) string) chart {
	end := samples[len(samples)-1].at
	span := max(end.Sub(samples[0].at), time.Minute)
	var peak float64
	for _, s := range samples {
		peak = max(peak, value(s))
	}
	top := round(peak)

	// The line breaks where there are no samples, since nothing is known there.
	var line, area strings.Builder
	for len(samples) > 0 {
		n := 1
		for n < len(samples) && samples[n].at.Sub(samples[n-1].at) <= max(4*h.step(), 20*time.Second) {
			n++
		}
		x := func(s sample) float64 { return 1000 * (1 - float64(end.Sub(s.at))/float64(span)) }
		var points strings.Builder
		for _, s := range samples[:n] {
			fmt.Fprintf(&points, " %.1f,%.1f", x(s), 100*(1-value(s)/top))
		}
		fmt.Fprintf(&line, "M%s h0", &points)
		fmt.Fprintf(&area, "M%.1f,100%s V100Z", x(samples[0]), &points)
		samples = samples[n:]
	}
	return chart{title, label(peak), label(top), label(top / 2), display.Age(span), line.String(), area.String()}
}

// roundCount and roundSeconds return a top for the axis whose half is round too.
func roundCount(peak float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(peak, 10))))
	return max(10, math.Ceil(peak/unit)*unit)
}

func roundSeconds(peak float64) float64 {
	unit := 2.0
	for _, larger := range []float64{10, 120, 7200, 172_800} {
		if peak > larger {
			unit = larger
		}
	}
	return max(unit, math.Ceil(peak/unit)*unit)
}
