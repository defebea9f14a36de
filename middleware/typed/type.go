package typed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/exactjson"
	"github.com/millrace-go/millrace/outbox"
)

// Type is one version of a type of event, whose payload is an E, along with the
// older versions that lead to it. It never changes, so declare it once and share it.
type Type[E any] struct {
	name string
	// versions rise, and the last is E's.
	versions []int
	// read takes one of the versions.
	read func(version int, decode func(into any) error) (E, error)
	// err is a mistake in the declaration, kept for the first call that can return it.
	err error
}

// Define returns the oldest version of a type that is still to be read. Version 0
// is that of events which carry none.
func Define[E any](name string, version int) Type[E] {
	t := Type[E]{name: strings.TrimSpace(name), versions: []int{version}}
	if version < 0 {
		t.err = errors.New("its version is negative")
	}
	t.read = func(_ int, decode func(any) error) (event E, err error) {
		err = decode(&event)
		return event, err
	}
	return t
}

// Upcast returns the version that follows older. Events of any older version are
// read as they were written, and pass through each step in turn. An error of step
// makes a dead letter at once, so it should depend on nothing but its argument.
func Upcast[Old, New any](older Type[Old], version int, step func(Old) (New, error)) Type[New] {
	t := Define[New](older.name, version)
	if t.err = older.check(); t.err != nil {
		return t
	}
	t.versions = append(slices.Clone(older.versions), version)
	if version <= older.version() {
		t.err = fmt.Errorf("version %d cannot follow version %d", version, older.version())
	} else if step == nil {
		t.err = fmt.Errorf("the step to version %d is nil", version)
	}
	current := t.read
	t.read = func(written int, decode func(any) error) (event New, err error) {
		if written == version {
			return current(written, decode)
		}
		old, err := older.read(written, decode)
		if err != nil {
			return event, err
		}
		if event, err = step(old); err != nil {
			err = fmt.Errorf("upcast to version %d: %w", version, err)
		}
		return event, err
	}
	return t
}

func (t Type[E]) version() int { return t.versions[len(t.versions)-1] }

func (t Type[E]) check() error {
	if t.name == "" {
		return errors.New("it has no name; make it with Define")
	}
	return t.err
}

// Event returns an event of this type and version, with its payload in JSON.
func (t Type[E]) Event(topic, key string, value E) (outbox.Event, error) {
	if err := t.check(); err != nil {
		return outbox.Event{}, fmt.Errorf("typed: type %q: %w", t.name, err)
	}
	payload, err := json.Marshal(&value) // or a MarshalJSON on a pointer, such as big.Int's, is passed over
	if err == nil && isNull(payload) {
		err = errNull
	}
	if err != nil {
		return outbox.Event{}, fmt.Errorf("typed: encode an event of type %q: %w", t.name, err)
	}
	return outbox.Event{Topic: topic, Key: key, Type: t.name, Version: t.version(), Payload: payload}, nil
}

var errNull = errors.New("the payload is null")

func isNull(payload []byte) bool { return string(bytes.TrimSpace(payload)) == "null" }

// unmarshalJSON refuses null, which encoding/json would pass as an event of zeros.
func unmarshalJSON(payload []byte, into any) error {
	payload = bom.Trim(payload)
	if isNull(payload) {
		return errNull
	}
	return exactjson.Unmarshal(payload, into)
}
