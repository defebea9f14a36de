package queue

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

// Policy is inbox.Policy, where its fields are described.
type Policy struct {
	MaxAttempts            int
	MinBackoff, MaxBackoff time.Duration
	Workers                int
}

// WithDefaults checks the policy and fills it in.
func (p Policy) WithDefaults() (Policy, error) {
	if p.MaxAttempts < 0 || p.MinBackoff < 0 || p.MaxBackoff < 0 || p.Workers < 0 {
		return p, errors.New("no setting of the inbox's Policy can be negative")
	}
	p.MaxAttempts, p.Workers = cmp.Or(p.MaxAttempts, 15), cmp.Or(p.Workers, 64)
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
}

func (a *Advice) Error() string { return a.Err.Error() }
func (a *Advice) Unwrap() error { return a.Err }

// Permanent returns an error that makes a dead letter at once.
func Permanent(err error) error { return &Advice{Err: err, Never: true} }

// Failure is the last failed attempt at a message, and what follows from it.
type Failure struct {
	Attempts int
	Err      error
	Dead     bool
	Wait     time.Duration
}

// Judge decides what follows when the given attempt fails.
func (p Policy) Judge(attempt int, err error) Failure {
	f := Failure{Attempts: attempt, Err: err, Dead: attempt >= p.MaxAttempts}
	if advice, ok := errors.AsType[*Advice](err); ok {
		f.Dead, f.Wait = f.Dead || advice.Never, max(advice.After, 0)
	} else {
		f.Wait = pause.Backoff{Min: p.MinBackoff, Max: p.MaxBackoff}.After(attempt)
	}
	return f
}

// Report logs a failure that has been judged.
func (q Queue) Report(id string, f Failure) {
	log := q.Log.With("handler", q.Handler, "topic", q.Topic, "event_id", id, "attempts", f.Attempts, "error", f.Err)
	if f.Dead {
		log.Error("message is a dead letter and holds back its key")
	} else {
		log.Warn("message failed and will be tried again", "in", f.Wait.Round(time.Millisecond))
	}
}
