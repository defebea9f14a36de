package saga

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/outbox"
)

// Participants in other languages rely on these, as docs/languages.md describes them.
const (
	headerName      = "saga_name"
	headerID        = "saga_id"
	headerKind      = "saga_kind"
	headerKey       = "saga_key"
	headerToken     = "saga_token"
	headerReplyTo   = "saga_reply_to"
	headerExpires   = "saga_expires"
	headerDeadline  = "saga_deadline"
	headerTimeout   = "saga_timeout_ms"
	headerAction    = "saga_action"
	headerCommitted = "saga_committed"
	headerOutcome   = "saga_outcome"
	headerRetrying  = "saga_retrying"

	// An orchestrator sends these to itself.
	wakeKind  = "wake"
	headerDue = "saga_due"
)

// A command expires commandLifetime after its deadline, and its row is pruned stepGrace
// after that. The participant judges both by its own clock, so a clock that is wrong
// can refuse a command early but never lets one find its row gone.
const (
	commandLifetime = 7 * 24 * time.Hour
	stepGrace       = 7 * 24 * time.Hour
)

type command struct {
	saga, id       string
	name, topic    string
	kind           phase
	key            uuid.UUID
	token, replyTo string
	expires        time.Time
	// deadline is when the saga gives up on an action, and timeout how long it had in
	// all. Both are zero for a command that is wanted however late it comes.
	deadline time.Time
	timeout  time.Duration
	// For an undo: the action's command, "" if it was local, and whether the
	// orchestrator knows that it was done.
	action    string
	committed bool
	// payload may be packed in a command that is to be sent. One that was received has headers instead.
	payload []byte
	headers map[string]string
}

// event gives each command a key of its own. Their order does not matter, and an
// undo must not wait behind an action that is slow or a dead letter.
func (c *command) event() outbox.Event {
	e := outbox.Event{Topic: c.topic, Key: c.id + "/" + c.token, Type: c.name, Headers: map[string]string{
		headerName: c.saga, headerID: c.id, headerKind: string(c.kind), headerKey: c.key.String(),
		headerToken: c.token, headerReplyTo: c.replyTo, headerExpires: c.expires.UTC().Format(time.RFC3339),
	}}
	if c.kind == undoing {
		e.Headers[headerAction], e.Headers[headerCommitted] = c.action, strconv.FormatBool(c.committed)
	}
	if !c.deadline.IsZero() {
		e.Headers[headerDeadline] = formatTime(c.deadline)
		e.Headers[headerTimeout] = strconv.FormatInt(c.timeout.Milliseconds(), 10)
	}
	e = withValue(e, c.payload)
	if e.Payload == nil {
		e.Payload = []byte("null") // not a tombstone
	}
	return e
}

func parseCommand(msg *message.Message) (*command, error) {
	h := msg.Metadata
	c := &command{
		saga: h[headerName], id: h[headerID], name: h[millrace.MetaType], kind: phase(h[headerKind]), token: h[headerToken],
		replyTo: h[headerReplyTo], action: h[headerAction], committed: h[headerCommitted] == "true", payload: msg.Payload, headers: h,
	}
	var badKey, badTime error
	c.key, badKey = uuid.Parse(h[headerKey])
	c.expires, badTime = time.Parse(time.RFC3339, h[headerExpires])
	return c, cmp.Or(
		need(h, headerKind, sentEntries[c.kind] != ""), need(h, headerKey, badKey == nil), need(h, headerExpires, badTime == nil),
		needSaga(h), need(h, headerToken, true), need(h, headerReplyTo, checkTopic("", c.replyTo) == nil), c.parseDeadline(h))
}

func (c *command) parseDeadline(h message.Metadata) (err error) {
	c.deadline, err = optionalTime(h, headerDeadline)
	if err != nil || c.deadline.IsZero() {
		return err
	}
	ms, err := strconv.ParseInt(h[headerTimeout], 10, 64)
	c.timeout = time.Duration(ms) * time.Millisecond
	return need(h, headerTimeout, err == nil && ms >= 0 && ms <= maxTimeout.Milliseconds())
}

func needSaga(h message.Metadata) error {
	return cmp.Or(need(h, headerName, checkName("", h[headerName], maxNameBytes) == nil), need(h, headerID, checkName("", h[headerID], maxIDBytes) == nil))
}

func need(h message.Metadata, name string, valid bool) error {
	if valid && h[name] != "" {
		return nil
	}
	return inbox.Permanent(fmt.Errorf("saga: the message is no command or reply of a saga: its header %s is %.80q", name, h[name]))
}

// token names one sending of a command. To a participant it is opaque.
type token struct {
	Kind    phase     `json:"kind"`
	Attempt int       `json:"attempt"`
	Key     uuid.UUID `json:"key"`
	Step    string    `json:"step"`
}

func (t token) String() string {
	return string(t.Kind) + "/" + strconv.Itoa(t.Attempt) + "/" + t.Key.String() + "/" + t.Step
}

func parseToken(text string) (t token, ok bool) {
	parts := strings.SplitN(text, "/", 4)
	if len(parts) < 4 {
		return t, false
	}
	attempt, badAttempt := strconv.Atoi(parts[1])
	key, badKey := uuid.Parse(parts[2])
	t = token{phase(parts[0]), attempt, key, parts[3]}
	return t, badAttempt == nil && badKey == nil && sentEntries[t.Kind] != "" && checkName("", t.Step, maxNameBytes) == nil
}

type verdict string

const (
	accepted verdict = "ok"
	// refused: this command took no effect, and never will.
	refused verdict = "rejected"
	// expired: this command came too late to be run. An earlier attempt at it may have
	// had an effect outside the database, so the step still needs its undo.
	expired verdict = "expired"
)

type answer struct {
	Verdict verdict `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
	Result  []byte  `json:"result,omitempty"`
	// Headers are those of a received Result, from codecHeaders.
	Headers []byte `json:"headers,omitempty"`
	// Retrying makes it a report that the handler has failed, with the answer still to come.
	// Its Verdict is expired, which a release that knows no reports only notes in the history.
	Retrying bool `json:"-"`
}

type reply struct {
	token
	answer
}

// replyEvent has the key of the saga's wake events, so that a deadline is not acted
// on ahead of a reply that was on the topic in time.
func (c *command) replyEvent(a answer) outbox.Event {
	e := outbox.Event{Topic: c.replyTo, Key: c.id, Headers: map[string]string{
		headerName: c.saga, headerID: c.id, headerToken: c.token, headerOutcome: string(a.Verdict),
	}}
	if a.Retrying {
		e.Headers[headerRetrying] = "true"
	}
	if a.Verdict == accepted && a.Result != nil {
		return withValue(e, a.Result)
	}
	e.Payload = []byte(clipDetail(a.Reason))
	return e
}

func wakeEvent(topic string, r ref, w wake) outbox.Event {
	e := outbox.Event{Topic: topic, Key: r.id, Payload: []byte{}, Headers: map[string]string{
		headerName: r.name, headerID: r.id, headerKind: wakeKind,
	}}
	if !w.due.IsZero() {
		e.Headers[headerDue] = formatTime(w.due)
	}
	return e
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// optionalTime returns the zero time for a header that is absent.
func optionalTime(h message.Metadata, name string) (time.Time, error) {
	if h[name] == "" {
		return time.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339, h[name])
	return t, need(h, name, err == nil)
}

func parseInput(msg *message.Message) (ref, input, error) {
	h := msg.Metadata
	to := ref{h[headerName], h[headerID]}
	if err := needSaga(h); err != nil {
		return to, nil, err
	}
	if h[headerKind] == wakeKind {
		due, err := optionalTime(h, headerDue)
		return to, wake{due}, err
	}
	t, ok := parseToken(h[headerToken])
	r := reply{t, answer{Verdict: verdict(h[headerOutcome])}}
	r.Retrying = r.Verdict == expired && h[headerRetrying] == "true"
	if r.Verdict == accepted {
		r.Result, r.Headers = msg.Payload, codecHeaders(h)
	} else {
		r.Reason = clipDetail(string(bom.Trim(msg.Payload)))
	}
	return to, r, cmp.Or(need(h, headerToken, ok), need(h, headerOutcome, r.Verdict == accepted || r.Verdict == refused || r.Verdict == expired))
}
