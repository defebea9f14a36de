package saga

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

// MaxSignalBytes is the limit on a signal's value, as JSON.
const MaxSignalBytes = 100_000

// Signal is news from outside that a step can [Await], such as an approval. Its value, an S,
// is stored as JSON.
type Signal[S any] struct{ Name string }

// Sagas is where [Signal.Send] finds a saga. It is an [*Orchestrator] or a [*Store].
type Sagas interface{ store() *Store }

func (s *Store) store() *Store { return s }

// The errors of [Signal.Send] wrap these, or [ErrNotFound]. A message handler that returns
// one of these two makes a dead letter at once. [ErrNotFound] is tried again, since the saga
// may be about to start.
var (
	ErrMovedOn       = inbox.Permanent(errors.New("it has ended, turned back or got past that step, or has the signal with another value"))
	ErrUnknownSignal = inbox.Permanent(errors.New("none of its steps awaits that signal"))
)

// Send gives the signal to the saga with that name and id, if tx commits. One that comes
// before its step is kept, and a repeat with the same value changes nothing and is no error.
// [ErrMovedOn], [ErrUnknownSignal] and [ErrNotFound] leave tx usable.
//
// The saga is locked until tx ends. A database/sql transaction goes through outbox.SQL.
func (s Signal[S]) Send(ctx context.Context, sagas Sagas, tx outbox.Tx, name, id string, value S) error {
	raw, err := encode("its value", &value)
	if err == nil {
		err = sagas.store().signal(ref{name, id}, s.Name, raw, func(sql string, args ...any) (int64, error) {
			tag, err := tx.Exec(ctx, sql, args...)
			return tag.RowsAffected(), err
		})
	}
	return ref{name, id}.wrap("send "+s.Name+" to", err)
}

// Signal is [Signal.Send] in a transaction of its own, for a value that is JSON already.
func (s *Store) Signal(ctx context.Context, name, id, signal string, value json.RawMessage) error {
	key, signal := typed(name, id), strings.TrimSpace(signal)
	value = bytes.TrimSpace(bom.Trim(value))
	err := json.Unmarshal(value, new(json.RawMessage))
	if err != nil || !utf8.Valid(value) {
		return key.wrap("send "+signal+" to", fmt.Errorf("its value is not JSON: %w", cmp.Or(err, errors.New("it is not UTF-8"))))
	}
	return key.wrap("send "+signal+" to", s.signal(key, signal, value, func(sql string, args ...any) (rows int64, err error) {
		b := s.schema.Begin()
		b.Queue(sql, args...).Count(&rows)
		err = b.Commit(ctx, s.db)
		return rows, err
	}))
}

// signalResults are the words of the SQL function, and signalErrors what each means.
var (
	signalResults = []string{"sent", "repeat", "moved on", "unknown signal", "no such saga"}
	signalErrors  = []error{nil, nil, ErrMovedOn, ErrUnknownSignal, ErrNotFound}
)

// signal calls the SQL function by way of exec. An outbox.Tx can only count rows, so the
// statement returns as many as the result's place among signalResults.
func (s *Store) signal(to ref, signal string, value []byte, exec func(sql string, args ...any) (rows int64, err error)) error {
	if len(value) > MaxSignalBytes {
		return inbox.Permanent(fmt.Errorf("its value takes %d bytes, over the limit of %d", len(value), MaxSignalBytes))
	}
	rows, err := exec(s.schema.SQL(`SELECT FROM generate_series(1, array_position($5::text[], {schema}.signal($1, $2, $3, $4::text::json)))`),
		pg.Name(to.name), pg.Name(to.id), pg.Name(signal), string(value), signalResults)
	switch {
	case err != nil:
		return pg.Explain(err)
	case rows == 0:
		return errors.New("the transaction did not count the rows of a SELECT")
	}
	return signalErrors[rows-1]
}

// storedSignal is an item of a saga's signals column, which only the SQL function writes.
type storedSignal struct {
	Name string `json:"name"`
	// Value is JSON.
	Value string `json:"value"`
}

// latestSignal returns nil if the saga has seen no signal of that name. It has several
// only if it could not handle the earlier ones.
func (s *state) latestSignal(name string) *storedSignal {
	for _, signal := range slices.Backward(s.Signals[:s.SignalsSeen]) {
		if signal.Name == name {
			return &signal
		}
	}
	return nil
}

// awaiting returns the name of the step that awaits a signal, or "".
func (p *plan) awaiting(signal string) string {
	if i, found := p.signals[signal]; found {
		return p.names[i]
	}
	return ""
}

// signalsTaken says, for each signal of the plan, whether the saga would take it now.
func (p *plan) signalsTaken(s *state) map[string]bool {
	if len(p.signals) == 0 {
		return nil
	}
	takes := make(map[string]bool, len(p.signals))
	for name, step := range p.signals {
		ahead, failing := s.Phase != ending && step >= p.index(s.Step), false
		for _, at := range s.current() {
			if at.Step == p.names[step] {
				ahead, failing = at.Phase != joined, at.Phase == doing && at.Failures > 0
			}
		}
		takes[name] = !s.Back && ahead && (failing || s.latestSignal(name) == nil)
	}
	return takes
}
