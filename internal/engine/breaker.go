package engine

import (
	"time"

	"github.com/millrace-go/millrace/internal/store"
)

const (
	// outageKeys is how many different keys must fail, with no success between, to open a breaker.
	outageKeys = 10
	// Each probe of an outage waits probeStep longer than the one before. A run of a thousand
	// bad messages is thus passed in under a minute, and a long outage gets one call a second.
	probeStep    = 100 * time.Microsecond
	maxProbeWait = time.Second
)

// breaker tells an outage of what a handler calls from bad messages. While it is open,
// messages run only as probes, and their failures are not attempts. It does no I/O.
type breaker struct {
	open        bool
	lastSuccess time.Time
	// failing has the keys that have failed since then.
	failing   map[store.Lane]bool
	probeWait time.Duration
	nextProbe time.Time
}

// succeeded closes the breaker, and reports whether it was open.
func (b *breaker) succeeded(now time.Time) (wasOpen bool) {
	wasOpen = b.open
	*b = breaker{lastSuccess: now}
	return wasOpen
}

// failed notes a failure that may pass, of a message that has been failing since the given
// time. It reports whether that opened the breaker.
func (b *breaker) failed(key store.Lane, since time.Time) (opened bool) {
	// A message that has failed while another succeeded is no evidence of an outage.
	if b.open || since.Before(b.lastSuccess) {
		return false
	}
	if b.failing == nil {
		b.failing = map[store.Lane]bool{}
	}
	b.failing[key] = true
	b.open = len(b.failing) >= outageKeys
	return b.open
}

// untilProbe returns how long the next probe must wait.
func (b *breaker) untilProbe(now time.Time) time.Duration { return max(b.nextProbe.Sub(now), 0) }

// probed notes that a probe has started.
func (b *breaker) probed(now time.Time) {
	b.probeWait = min(b.probeWait+probeStep, maxProbeWait)
	b.nextProbe = now.Add(b.probeWait)
}

// ignored notes that the handler passed a message over. That probed nothing, so the next probe need not wait.
func (b *breaker) ignored() {
	b.probeWait = max(b.probeWait-probeStep, 0)
	b.nextProbe = time.Time{}
}
