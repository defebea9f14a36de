package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/display"
)

// forgottenAfter is how old the backlog of a paused handler may grow before the pause is a problem.
const forgottenAfter = time.Hour

func (s Status) handlers() (found []Finding) {
	for _, h := range s.Handlers {
		found = append(found, s.handlerFindings(h)...)
	}
	for _, u := range s.Unowned {
		found = append(found, Finding{
			Check: "unowned", Subject: u.Consumer, Level: Problem,
			Summary: fmt.Sprintf("%s has stored messages of %s that no handler owns", display.Line(u.Consumer), display.Line(u.Topic)),
			Cause:   fmt.Sprintf("They are kept for the handler %q, which was renamed or removed. Later events of their keys may have gone ahead.", u.Handler),
			Remedy:  "Run a handler under that name until they are handled. Next time, run `millrace consumers rename` first.",
		})
	}
	if found == nil {
		return []Finding{{Check: "handlers", Level: OK, Summary: display.Count(len(s.Handlers), "handler") + " on record, and none is gone, hung or behind"}}
	}
	return found
}

// handlerFindings returns what is wrong with a handler, and what an operator has left in place.
func (s Status) handlerFindings(h Handler) (found []Finding) {
	add := func(check string, level Level, summary, cause, remedy string) {
		who := display.Line(h.Consumer + "'s handler " + h.Name)
		found = append(found, Finding{Check: "handler-" + check, Subject: h.Consumer, Level: level, Summary: who + " " + summary, Cause: cause, Remedy: remedy})
	}
	command := func(verb string) string {
		return "`millrace consumers " + verb + " " + display.Shell(h.Consumer) + " " + display.Shell(h.Name) + "`"
	}
	waiting := ""
	if h.Lag != nil && *h.Lag > 0 {
		waiting = ", with " + display.Count(*h.Lag, "message") + " waiting"
	}
	const retention = " Messages that outlast the topic's retention are lost."

	switch h.State {
	case HandlerGone:
		add("gone", Problem, "has been gone for "+display.Age(s.Age(h.SeenAt)),
			"No instance reports on it, so nothing reads "+display.Line(h.Topic)+" for it."+retention,
			"Start the service, and read its log. If the handler is retired, run "+command("forget")+".")
	case HandlerHung:
		add("hung", Problem, "has been hung for "+display.Age(h.stalledFor)+waiting,
			cmp.Or(display.Line(h.Obstacle), "Messages wait, in all of its partitions or in one, and none finishes."),
			"Look for \"handler is taking long\" and \"inbox is full\" in the service's log, and see that the broker is up.")
	case HandlerBehind:
		add("behind", Problem, "is "+display.Age(h.LagAge())+" behind"+waiting,
			"Events come faster than it handles them, or it is catching up."+retention,
			command("show")+" has its rate and its limits. Lift those, add instances, or handle messages in batches.")
	case HandlerPaused, HandlerPausing:
		add("paused", levelIf(s.Age(h.PausedAt) >= forgottenAfter && waiting != ""), "has been paused for "+display.Age(s.Age(h.PausedAt))+waiting,
			"An operator has paused it."+retention, "Run "+command("resume")+".")
	case HandlerPreparing:
		age := s.Age(h.Replay.RequestedAt)
		add("replay", levelIf(age >= troubleAfter && h.Obstacle != ""), "has been preparing a replay for "+display.Age(age),
			cmp.Or(display.Line(h.Obstacle), "Its claims are being deleted."), "It goes on by itself once nothing is in the way.")
	case HandlerStopped, HandlerReplaying, HandlerRunning:
	}

	if h.BreakerOpen && h.PausedAt.IsZero() {
		add("failing", levelIf(h.breakerFor >= troubleAfter), "has failed for every key for "+display.Age(h.breakerFor),
			"Something that it calls is down, so it only probes.", command("show")+" has the error. Mend that, and it resumes by itself.")
	}
	// A handler that has ever succeeded is wrapped, behind a middleware that drops some messages.
	if h.unwrapped && h.LastSuccess.IsZero() {
		add("unwrapped", Problem, "is not wrapped", "Its subscriber is, but messages are acked without a claim, so a repeat takes effect again.",
			"Wrap it with once.Handle, or add once.Middleware to the router.")
	}
	if others := s.inGroupWith(h); len(others) > 0 {
		add("shared-group", Problem, "shares its messages with "+display.Line(strings.Join(others, ", ")),
			"They run under different names on one topic and group, so each gets only a part of the events.",
			"If this is a rename, it ends with the deploy. Otherwise give one of them a new group, and a name that has not been used.")
	}
	return found
}

func levelIf(problem bool) Level {
	if problem {
		return Problem
	}
	return Warning
}

// inGroupWith returns the other names under which live instances take the handler's messages.
func (s Status) inGroupWith(h Handler) (names []string) {
	if len(h.names) > 1 {
		names = slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return name == h.Name })
	}
	for _, other := range s.Handlers {
		bothLive := len(h.Instances) > 0 && len(other.Instances) > 0
		if bothLive && h.Group != "" && other.Group == h.Group && other.Topic == h.Topic && other.record.ID != h.record.ID {
			names = append(names, other.Consumer+"'s "+other.Name)
		}
	}
	return names
}
