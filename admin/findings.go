package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/saga"
)

// Level is how much a [Finding] matters.
type Level string

const (
	// OK is a check that passed.
	OK Level = "ok"
	// Skipped is a check that was not made.
	Skipped Level = "skipped"
	// Warning is a risk, or something that may mend itself.
	Warning Level = "warning"
	// Problem is something that is stuck or will fail until a person acts.
	Problem Level = "problem"
)

// Finding is the outcome of a check. Users' text in it is escaped.
type Finding struct {
	// Check is one of a fixed set of names, such as "relay" or "topic-size".
	Check string `json:"check"`
	// Subject is the topic or consumer that it is about, if any, and is not escaped.
	Subject string `json:"subject,omitempty"`
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	// Cause and Remedy are set for a warning or a problem.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Healthy reports that none of the findings is a [Problem].
func Healthy(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Problem })
}

// Events and sagas are late after lateAfter, and a key has been held long after heldAfter.
// A pending event is worth a warning after slowAfter, which is longer than a change of leader takes.
const (
	slowAfter = 30 * time.Second
	lateAfter = 5 * time.Minute
	heldAfter = 15 * time.Minute
)

// Trouble returns the warnings and problems that the status shows, problems first.
func (s Status) Trouble() []Finding {
	trouble := []Finding{}
	for _, level := range []Level{Problem, Warning} {
		for _, f := range s.findings() {
			if f.Level == level {
				trouble = append(trouble, f)
			}
		}
	}
	return trouble
}

func (s Status) findings() []Finding {
	return slices.Concat([]Finding{s.relay(), s.backlog(), s.parked()}, s.handlers(), s.consumers(), s.sagas())
}

func (s Status) relay() Finding {
	o := s.Outbox
	if o.Leader != nil {
		return Finding{Check: "relay", Level: OK, Summary: "A relay is leading: " + display.Line(o.Leader.Holder)}
	}
	f := Finding{
		Check: "relay", Level: Problem, Summary: "No relay is running",
		Cause:  "Nothing holds the lease on schema " + s.Schema + ", so events are stored but not sent. None is lost.",
		Remedy: "Run `millrace relay`, or outbox.Relay in the service. If one is running, see that it has this database and schema, and read its log.",
	}
	// A schema that only consumes needs no relay.
	if o.Cursor+o.Pending+o.Delayed == 0 {
		f.Level, f.Cause = Warning, "Nothing holds the lease on schema "+s.Schema+". It has had no events yet, and needs a relay once it does."
	}
	return f
}

func (s Status) backlog() Finding {
	o := s.Outbox
	pending := display.Noun(display.Estimated(o.Pending, o.PendingEstimated), "event")
	f := Finding{
		Check: "backlog", Level: Problem,
		Cause:  "The relay is running, but the broker is not acknowledging, or events come faster than it takes them.",
		Remedy: "The relay's log has the broker's error. `millrace doctor` with --brokers checks the connection and the topics.",
	}
	if o.Leader == nil {
		f.Cause, f.Remedy = "No relay is running.", "Start one, and it will catch up."
	}
	switch {
	case s.Age(o.OldestPending) >= lateAfter:
		f.Summary = fmt.Sprintf("%s pending, the oldest for %s", pending, display.Age(s.Age(o.OldestPending)))
	case s.Age(o.OldestOverdue) >= lateAfter:
		f.Summary = fmt.Sprintf("%s overdue, the oldest by %s", display.Noun(display.Capped(o.Overdue, o.OverdueCapped), "delayed event"), display.Age(s.Age(o.OldestOverdue)))
		if o.Leader != nil {
			f.Cause = "The relay cannot move them to the log, or an open transaction is cancelling them."
			f.Remedy = "Look for \"could not release delayed events\" in the relay's log, and end that transaction if there is one."
		}
	case s.Age(o.OldestPending) >= slowAfter:
		f.Level, f.Summary = Warning, fmt.Sprintf("%s pending, the oldest for %s", pending, display.Age(s.Age(o.OldestPending)))
	default:
		return Finding{Check: "backlog", Level: OK, Summary: pending + " pending, and none is late"}
	}
	return f
}

func (s Status) parked() Finding {
	o := s.Outbox
	if o.Parked == 0 {
		return Finding{Check: "parked", Level: OK, Summary: "No event is parked"}
	}
	return Finding{
		Check: "parked", Level: Problem,
		Summary: fmt.Sprintf("%s parked, the oldest for %s", display.Noun(display.Capped(o.Parked, o.ParkedCapped), "event"), display.Age(s.Age(o.OldestParked))),
		Cause:   "The broker refused an event, and later ones of its key wait behind it; or a partition is down.",
		Remedy:  "`millrace parked list` shows why. Mend that and the relay sends them by itself, or discard them.",
	}
}

func (s Status) consumers() (found []Finding) {
	for _, c := range s.Consumers {
		name, held := display.Line(c.Name), s.Age(c.OldestHeld)
		switch {
		case c.DeadLetters > 0:
			found = append(found, Finding{
				Check: "dead-letters", Subject: c.Name, Level: Problem,
				Summary: fmt.Sprintf("%s has %s", name, display.Noun(display.Capped(c.DeadLetters, c.DeadLettersCapped), "dead letter")),
				Cause:   "A message failed permanently or ran out of attempts, and holds back its key.",
				Remedy:  "`millrace dead-letters list --consumer " + display.Shell(c.Name) + "` shows why. Mend that and retry, or discard.",
			})
		case held >= heldAfter:
			found = append(found, Finding{
				Check: "held-keys", Subject: c.Name, Level: Warning,
				Summary: fmt.Sprintf("%s has held a key for %s", name, display.Age(held)),
				Cause:   "A stored message keeps failing, or no instance of the consumer is running to try it.",
				Remedy:  "`millrace consumers` shows whether its handlers are running, and which have messages to retry.",
			})
		}
	}
	if found == nil {
		return []Finding{{Check: "dead-letters", Level: OK, Summary: "No consumer has a dead letter"}}
	}
	return found
}

func (s Status) sagas() (found []Finding) {
	if late := s.Age(s.OldestUnwatched); late >= lateAfter {
		found = append(found, Finding{
			Check: "orchestrator", Level: Problem, Summary: "A saga has been due for " + display.Age(late) + ", and no orchestrator has looked at it",
			Cause:  "None is running with the ReplyTopic that the saga started with, so it cannot time out or be undone.",
			Remedy: "Run the orchestrator, with Register called on a running router. If its ReplyTopic has changed, run one with the old one too.",
		})
	}
	for _, c := range s.Sagas {
		count := display.Noun(display.Capped(c.Count, c.Capped), "saga")
		switch {
		case c.Count > 0 && c.Status == saga.Stuck:
			found = append(found, Finding{
				Check: "stuck-sagas", Level: Problem, Summary: count + " stuck",
				Cause:  "A step or its undo ran out of attempts.",
				Remedy: "`millrace sagas list --status stuck` shows why. Mend that and resume.",
			})
		case c.Count > 0 && c.Status == saga.Waiting:
			found = append(found, Finding{
				Check: "waiting-sagas", Level: Warning, Summary: count + " waiting for a definition",
				Cause:  "No running orchestrator has the version of the definition that they started with.",
				Remedy: "`millrace sagas list --status waiting` names it. Deploy it, and they go on by themselves.",
			})
		}
	}
	if found == nil {
		return []Finding{{Check: "stuck-sagas", Level: OK, Summary: "No saga is stuck"}}
	}
	return found
}
