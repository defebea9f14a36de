package engine

import (
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/retry"
)

// outcome is what came of looking a delivery up, running it or storing it.
type outcome int

const (
	// tookEffect: its transaction committed, now or before.
	tookEffect outcome = iota
	// mustWait: earlier messages of its key are stored, or it may have killed a process.
	mustWait
	// refused: it has no id, or may be a repeat. Only a person can let it run.
	refused
	// failed: the handler returned an error, panicked, or ran out of time.
	failed

	// The rest are no fault of the message, unless they happen again and again.

	// interrupted: it was cancelled, or not run after all.
	interrupted
	// crowded: it ran out of time, perhaps only from waiting for a connection or a claim,
	// or the handler cancelled that wait.
	crowded
	// gaveWay: its connection was taken back for others.
	gaveWay
	// conflicted: a deadlock or a serialization failure.
	conflicted
	// connectionLost: the connection broke before COMMIT was sent.
	connectionLost
	// unanswered: COMMIT was sent, and may or may not have taken effect.
	unanswered
	// databaseDown: a statement of Millrace's failed, in a way that passes.
	databaseDown
	// databaseRefused: a statement of Millrace's failed, in a way that waiting may not mend.
	databaseRefused
)

type result struct {
	outcome outcome
	err     error
	// groupSize is how many deliveries shared the transaction.
	groupSize int
	// outage: the handler's breaker is open.
	outage bool
}

// history is what has happened to a delivery so far. Only attempts outlasts it.
type history struct {
	attempts                          int
	conflicts, losses, gaveWay, waits int
	// maxGroup, unless it is zero, is the most deliveries that it may share a transaction with.
	maxGroup int
	// connectFirst: it gets a connection and its claim before its handler and its clock start.
	connectFirst bool
}

type action int

const (
	// ack: it is done with.
	ack action = iota
	// tryAgain: look it up and run it again, after a wait.
	tryAgain
	// keep: the inbox takes it, with its failure if it has one.
	keep
	// returnError: there is no inbox, so the router gets the error.
	returnError
	// handBack: its subscriber is to deliver it again, with nothing held against it.
	handBack
)

type decision struct {
	action action
	// Failure has the error for any action, and the wait for tryAgain and keep.
	retry.Failure
	// probe: it failed in an outage.
	probe bool
}

func handedBack(err error) decision {
	return decision{action: handBack, Failure: retry.Failure{Err: err}}
}

// How often in a row something may happen before the message is taken to be the cause.
const (
	maxConflicts = 50
	maxLosses    = 8
	// After maxGaveWay a message waits in the inbox, so that many blocked keys cannot fill
	// the subscriber's places.
	maxGaveWay = 3
	// After maxRefusals the subscriber gets the message back. The tries keep one that
	// redelivers at once from spinning.
	maxRefusals = 5
	// blockedWait is how long a message that keeps giving way then waits.
	blockedWait = 5 * time.Second
)

var (
	conflictBackoff = pause.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	outageBackoff   = pause.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
)

// decide returns what happens next to a delivery, and its new history. The policy is nil
// if there is no inbox. It is the same for live and stored messages, and it does no I/O.
func decide(policy *retry.Policy, h history, r result) (decision, history) {
	again := func(wait time.Duration) (decision, history) {
		return decision{action: tryAgain, Failure: retry.Failure{Err: r.err, Wait: wait}}, h
	}
	setAside := func(f retry.Failure) (decision, history) {
		if policy == nil {
			return decision{action: returnError, Failure: f}, h
		}
		return decision{action: keep, Failure: f, probe: r.outage && !f.Dead}, h
	}
	switch r.outcome {
	case tookEffect:
		return decision{action: ack}, h
	case mustWait:
		return setAside(retry.Failure{})
	case refused:
		return setAside(retry.Failure{Attempts: h.attempts, Err: r.err, Dead: true})
	case interrupted:
		return again(0)
	case crowded:
		h.connectFirst = true
		return again(0)
	case databaseDown, databaseRefused:
		h.waits++
		if r.outcome == databaseRefused && h.waits >= maxRefusals {
			return handedBack(r.err), h
		}
		return again(outageBackoff.After(h.waits))
	case gaveWay:
		h.gaveWay++
		h.connectFirst = true
		if r.groupSize == 1 && h.gaveWay >= maxGaveWay && policy != nil {
			return setAside(retry.Failure{Attempts: h.attempts, Err: r.err, Wait: blockedWait})
		}
		h.maxGroup = half(r.groupSize)
		return again(outageBackoff.After(h.gaveWay))
	case conflicted:
		h.conflicts++
		if h.conflicts <= maxConflicts {
			return again(conflictBackoff.After(h.conflicts))
		}
	case connectionLost, unanswered:
		h.losses++
		if h.losses <= maxLosses {
			return again(outageBackoff.After(h.losses))
		}
	case failed:
	}

	// Halving finds a group's offender. A savepoint for each message would slow every group.
	if r.groupSize > 1 {
		h.maxGroup = half(r.groupSize)
		return again(0)
	}
	if policy == nil {
		return setAside(retry.Failure{Err: r.err})
	}
	f := policy.Judge(h.attempts+1, r.err)
	// A dead letter says that the message has had no effect, which is not known of an
	// unanswered COMMIT. In an outage the failure says nothing about the message.
	if r.outcome == unanswered || r.outage && !retry.IsPermanent(r.err) {
		f.Attempts, f.Dead = h.attempts, false
	}
	return setAside(f)
}

func half(size int) int { return (size + 1) / 2 }
