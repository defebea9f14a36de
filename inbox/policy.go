package inbox

import (
	"time"

	"github.com/millrace-go/millrace/internal/queue"
)

// Policy says how stored messages are run. With the zero value a message is tried
// for about 20 minutes.
type Policy struct {
	// MaxAttempts is how often a message may fail before it is a dead letter; 15
	// if zero.
	MaxAttempts int
	// The wait after a failure doubles from MinBackoff to MaxBackoff, give or take
	// a quarter; from 200 ms to 5 minutes if zero.
	MinBackoff, MaxBackoff time.Duration
	// Workers is how many keys one subscription works on at once; 64 if zero.
	Workers int
}

// Permanent marks a handler's error as one that trying again will not mend. The
// message becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return queue.Permanent(err)
}

// RetryAfter marks a handler's error with the wait before the next attempt, in
// place of the backoff. It still counts as an attempt. RetryAfter(d, nil) is nil.
func RetryAfter(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &queue.Advice{Err: err, After: wait}
}
