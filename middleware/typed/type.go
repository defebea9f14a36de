package typed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/outbox"
)

// Type is one version of a type of event, whose payload is an E, along with the
// older versions that lead to it. It never changes, so declare it once and share it.
type Type[E any] struct {
	name string
	// versions rise, and the last is E's.
	versions []int
	// codec is that of E's version. It is nil unless [Type.With] has set one.
	codec codec.Codec
	// identifiers are those among the codecs of the older versions.
	identifiers []codec.Identifier
	// readOlder is [Type.read] for any version but E's.
	readOlder func(ctx context.Context, version int, msg codec.Message, fallback codec.Codec) (E, error)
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
	return t
}

// With returns the type with a codec other than JSON, for this version and for those that
// [Upcast] adds after it. Older versions keep theirs.
func (t Type[E]) With(c codec.Codec) Type[E] {
	if c == nil && t.err == nil {
		t.err = errors.New("its codec is nil")
	}
	t.codec = c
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
	t.codec = older.codec
	t.identifiers = older.allIdentifiers()
	if version <= older.version() {
		t.err = fmt.Errorf("version %d cannot follow version %d", version, older.version())
	} else if step == nil {
		t.err = fmt.Errorf("the step to version %d is nil", version)
	}
	t.readOlder = func(ctx context.Context, written int, msg codec.Message, fallback codec.Codec) (event New, err error) {
		old, err := older.read(ctx, written, msg, fallback)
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

func (t *Type[E]) version() int { return t.versions[len(t.versions)-1] }

func (t *Type[E]) check() error {
	if t.name == "" {
		return errors.New("it has no name; make it with Define")
	}
	return t.err
}

// allIdentifiers returns the codecs, of any version, that can tell a message's type.
func (t *Type[E]) allIdentifiers() []codec.Identifier {
	if identifier, ok := t.codec.(codec.Identifier); ok {
		return append(slices.Clone(t.identifiers), identifier)
	}
	return t.identifiers
}

// read decodes one of the declared versions. fallback is for a version without a codec.
func (t *Type[E]) read(ctx context.Context, version int, msg codec.Message, fallback codec.Codec) (E, error) {
	switch {
	case version != t.version():
		return t.readOlder(ctx, version, msg, fallback)
	case t.codec == nil:
		return codec.Decode[E](ctx, fallback, msg)
	}
	return codec.Decode[E](ctx, t.codec, msg)
}

// Event returns an event of this type and version. It is [Type.Encode] for the usual case.
func (t Type[E]) Event(topic, key string, value E) (event outbox.Event, err error) {
	event.Topic, event.Key = topic, key
	err = t.encodeInto(context.Background(), &event, value)
	return event, err
}

// Encode returns event with this type and version, and with value as its payload. Set the
// event's topic, and any id and headers, before and not after: a codec may use them.
func (t Type[E]) Encode(ctx context.Context, event outbox.Event, value E) (outbox.Event, error) {
	err := t.encodeInto(ctx, &event, value)
	return event, err
}

// encodeInto empties the event if it fails, so that it cannot be sent as a tombstone.
func (t *Type[E]) encodeInto(ctx context.Context, event *outbox.Event, value E) error {
	if err := t.check(); err != nil {
		*event = outbox.Event{}
		return fmt.Errorf("typed: type %q: %w", t.name, err)
	}
	c := t.codec
	if c == nil {
		c = codec.JSON{}
	}
	msg, err := codec.Encode(ctx, c, codec.Message{ID: event.ID, Topic: event.Topic, Type: t.name, Headers: withoutFormat(event.Headers)}, value)
	if err != nil {
		*event = outbox.Event{}
		return fmt.Errorf("typed: encode an event of type %q: %w", t.name, err)
	}
	event.ID, event.Headers, event.Payload = msg.ID, msg.Headers, msg.Payload
	event.Type, event.Version = t.name, t.version()
	// Plain JSON needs no label, and is spared the header.
	if t.codec != nil && event.ContentType == "" {
		event.ContentType = msg.ContentType
	}
	return nil
}

// withoutFormat drops the headers that describe another payload, as those of a received message
// do. They would stand in an event that has version 0, or whose codec sets no content type.
func withoutFormat(headers map[string]string) map[string]string {
	if headers[millrace.MetaVersion] == "" && headers[millrace.MetaContentType] == "" {
		return headers
	}
	headers = maps.Clone(headers)
	delete(headers, millrace.MetaVersion)
	delete(headers, millrace.MetaContentType)
	return headers
}
