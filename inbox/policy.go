package inbox

import (
	"cmp"
	"errors"
	"time"

	"github.com/millrace-go/millrace/internal/retry"
)

// Policy says how stored messages are run. With the zero value a message is tried
// for about 20 minutes.
type Policy struct {
	// MaxAttempts is how often a message may fail before it is a dead letter; 15
	// if zero.
	MaxAttempts int
	// The wait after a failure doubles from MinBackoff to MaxBackoff, give or take
	// a quarter; from 200 ms to 5 minutes if zero. Each is at least a millisecond.
	MinBackoff, MaxBackoff time.Duration
	// Workers is how many stored keys one subscription works on at once. If zero it is
	// 256, or as many as a batch or shared handler needs.
	Workers int
	// MaxStored is how many messages a handler may have stored, where each 10 kB of a payload
	// counts as one more; 100,000 if zero. Past it, a message that would be stored waits in
	// its partition. It does not bound a [Publisher].
	MaxStored int
}

// Permanent marks a handler's error as one that trying again will not mend. The
// message becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return retry.Permanent(err)
}

// IsPermanent reports whether a handler's error makes a dead letter at once. That is so of
// one from [Permanent], and of outbox.ErrInvalidEvent.
func IsPermanent(err error) bool { return retry.IsPermanent(err) }

// RetryAfter marks a handler's error with the wait before the next attempt, in place of the
// backoff. It still counts as an attempt. A wait below a millisecond leaves the backoff as
// it is. RetryAfter(d, nil) is nil.
func RetryAfter(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &retry.Advice{Err: err, After: wait}
}

var errSnoozed = errors.New("the handler has snoozed the message")

// Snooze is [RetryAfter] for a failure that is not an attempt, such as a rate limit. However
// often it is snoozed, a message does not become a dead letter. The reason may be nil.
func Snooze(wait time.Duration, reason error) error {
	return &retry.Advice{Err: cmp.Or(reason, errSnoozed), After: wait, Uncounted: true}
}
