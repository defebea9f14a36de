// Package retry says what follows a failed attempt: how long to wait, and when to give up.
package retry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/setting"
)

// Policy is inbox.Policy, where its fields are described.
type Policy struct {
	MaxAttempts            int
	MinBackoff, MaxBackoff time.Duration
	Workers                int
	MaxStored              int
}

// minWait is the shortest wait that can be set. A shorter one has lost its unit.
const minWait = time.Millisecond

// WithDefaults checks the policy and fills it in. Workers stays zero if it is not set.
func (p Policy) WithDefaults() (Policy, error) {
	if p.MaxAttempts < 0 || p.Workers < 0 || p.MaxStored < 0 {
		return p, errors.New("no setting of the inbox's Policy can be negative")
	}
	err := errors.Join(
		setting.CheckDuration("the inbox's MinBackoff", p.MinBackoff, minWait),
		setting.CheckDuration("the inbox's MaxBackoff", p.MaxBackoff, minWait))
	if err != nil {
		return p, err
	}
	p.MaxAttempts = cmp.Or(p.MaxAttempts, 15)
	p.MaxStored = cmp.Or(p.MaxStored, 100_000)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, max(5*time.Minute, p.MinBackoff))
	p.MinBackoff = cmp.Or(p.MinBackoff, min(200*time.Millisecond, p.MaxBackoff))
	if p.MinBackoff > p.MaxBackoff {
		return p, fmt.Errorf("the inbox's MinBackoff, %v, is above its MaxBackoff, %v", p.MinBackoff, p.MaxBackoff)
	}
	return p, nil
}

// Advice is an error that says when, if ever, to try again.
type Advice struct {
	Err   error
	Never bool
	After time.Duration
	// Uncounted means that the failure is not an attempt.
	Uncounted bool
}

func (a *Advice) Error() string { return a.Err.Error() }
func (a *Advice) Unwrap() error { return a.Err }

// Permanent returns an error that makes a dead letter at once.
func Permanent(err error) error { return &Advice{Err: err, Never: true} }

// IsPermanent reports whether trying again cannot mend err.
func IsPermanent(err error) bool {
	if advice, ok := errors.AsType[*Advice](err); ok {
		return advice.Never
	}
	return errors.Is(err, cause.ErrInvalidEvent)
}

// Failure is the last failure of a message, and what follows from it.
type Failure struct {
	// Attempts is how many have failed, this one included if it counts.
	Attempts int
	Err      error
	Dead     bool
	Wait     time.Duration
}

// Judge decides what follows when the given attempt fails. The first is 1.
func (p Policy) Judge(attempt int, err error) Failure {
	f := Failure{Attempts: attempt, Err: err, Dead: attempt >= p.MaxAttempts || IsPermanent(err)}
	f.Wait = pause.Backoff{Min: p.MinBackoff, Max: p.MaxBackoff}.After(attempt)
	advice, ok := errors.AsType[*Advice](err)
	if ok && advice.After >= minWait {
		f.Wait = advice.After
	}
	if ok && advice.Uncounted {
		f.Attempts, f.Dead = attempt-1, false
	}
	return f
}
