package typed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
)

// Each dead letter that this package makes wraps one of these, and has its text in
// its error, for inbox.Filter to match.
var (
	// ErrUnknownType is for an event whose type has no handler, or is missing.
	ErrUnknownType = errors.New("unknown event type")
	// ErrUnknownVersion is for a version that its [Type] does not declare.
	ErrUnknownVersion = errors.New("unknown event version")
	// ErrUnreadable is for a payload that cannot be decoded or upcast.
	ErrUnreadable = errors.New("unreadable event")
)

// Config adjusts a [Handler]. The zero value is ready to use.
type Config struct {
	// Ignore lists the types that are of no interest. Their events count as handled.
	Ignore []string
	// IgnoreUnknown treats every type without a handler so. Events that arrive
	// before their handler is deployed are then passed over for good.
	IgnoreUnknown bool
	// Unmarshal decodes a payload into a pointer; JSON if nil.
	Unmarshal func(payload []byte, into any) error
}

// Route is the handler of one type, with transactions of type T.
type Route[T any] struct {
	name   string
	err    error
	handle func(ctx context.Context, tx T, version string, decode func(any) error) error
}

// On routes all versions of a type to fn.
func On[T, E any](t Type[E], fn func(ctx context.Context, tx T, event E) error) Route[T] {
	r := Route[T]{name: t.name, err: t.check()}
	if fn == nil {
		r.err = errors.New("its handler is nil")
	}
	r.handle = func(ctx context.Context, tx T, header string, decode func(any) error) error {
		version, err := t.find(header)
		if err != nil {
			return inbox.Permanent(err)
		}
		event, err := t.read(version, decode)
		if err != nil {
			return inbox.Permanent(fmt.Errorf("typed: %w: version %d of %q: %w", ErrUnreadable, version, t.name, err))
		}
		return fn(ctx, tx, event)
	}
	return r
}

// find returns the declared version that a header names.
func (t Type[E]) find(header string) (version int, err error) {
	header = headerText(header)
	if header != "" {
		version, err = strconv.Atoi(header)
	}
	var problem string
	switch {
	case err != nil:
		problem = fmt.Sprintf("the version %.40q, which is not a whole number", header)
	case slices.Contains(t.versions, version):
		return version, nil
	case header == "":
		problem = "no version, which counts as 0"
	default:
		problem = fmt.Sprint("version ", version)
	}
	return 0, fmt.Errorf("typed: %w: this %q has %s, and the handler reads %v; deploy one that reads it, then retry",
		ErrUnknownVersion, t.name, problem, t.versions)
}

// OnTombstone routes records without a payload, which delete their key, to fn.
//
// Without this route a tombstone that has no type is passed over, and one of a type
// that has a route is unreadable.
func OnTombstone[T any](fn func(ctx context.Context, tx T, key string) error) Route[T] {
	r := Route[T]{name: tombstoneRoute}
	if fn == nil {
		r.err = errors.New("its handler is nil")
	}
	r.handle = func(ctx context.Context, tx T, _ string, _ func(any) error) error {
		return fn(ctx, tx, millrace.Key(Message(ctx)))
	}
	return r
}

// tombstoneRoute names the route of [OnTombstone]. No header's text starts with a space.
const tombstoneRoute = " tombstone"

// Handler returns a function, for middleware.Consumer.Handle, that runs the route
// of each message's millrace.MetaType.
func Handler[T any](cfg Config, routes ...Route[T]) (func(ctx context.Context, tx T, msg *message.Message) error, error) {
	byName, err := index(routes, cfg.Ignore)
	if err != nil {
		return nil, err
	}
	if cfg.Unmarshal == nil {
		cfg.Unmarshal = unmarshalJSON
	}
	return func(ctx context.Context, tx T, msg *message.Message) error {
		route, err := choose(byName, cfg.IgnoreUnknown, msg)
		if err != nil {
			return inbox.Permanent(err)
		}
		if route.handle == nil {
			return nil
		}
		decode := func(into any) error { return cfg.Unmarshal(msg.Payload, into) }
		return route.handle(context.WithValue(ctx, messageKey{}, msg), tx, msg.Metadata[millrace.MetaVersion], decode)
	}, nil
}

// choose returns a message's route. One without a handler passes the message over.
func choose[T any](byName map[string]Route[T], ignoreUnknown bool, msg *message.Message) (Route[T], error) {
	name := headerText(msg.Metadata[millrace.MetaType])
	if msg.Payload == nil {
		route, routed := byName[tombstoneRoute]
		if routed || name == "" {
			return route, nil
		}
	}
	route, known := byName[strings.ToLower(name)]
	var problem string
	switch {
	case name == "":
		problem = "the message has no header " + millrace.MetaType
	case known:
		return route, nil
	case isEncoded(name):
		problem = fmt.Sprintf("%.80q is not plain text; have its producer send the name alone", name)
	case ignoreUnknown:
		return route, nil
	default:
		problem = fmt.Sprintf("%.80q; deploy a handler for it or add it to Config.Ignore, then retry", name)
	}
	return route, fmt.Errorf("typed: %w: %s", ErrUnknownType, problem)
}

// index folds letter case, or a slip in a producer would be ignored as another type.
// An ignored type is a route without a handler.
func index[T any](routes []Route[T], ignore []string) (map[string]Route[T], error) {
	if len(routes) == 0 {
		return nil, errors.New("typed: a handler needs at least one route")
	}
	routes = slices.Clone(routes)
	for _, name := range ignore {
		routes = append(routes, Route[T]{name: headerText(name)})
	}
	byName := map[string]Route[T]{}
	for _, r := range routes {
		folded := strings.ToLower(r.name)
		if _, twice := byName[folded]; twice {
			r.err = errors.New("it is given twice; route only its newest version, and do not ignore it too")
		}
		if r.err != nil {
			return nil, fmt.Errorf("typed: type %q: %w", r.name, r.err)
		}
		byName[folded] = r
	}
	return byName, nil
}

type messageKey struct{}

// Message returns the message that a route's handler was called for, with its id
// and metadata, and its payload as it was written. It is nil anywhere else.
func Message(ctx context.Context) *message.Message {
	msg, _ := ctx.Value(messageKey{}).(*message.Message)
	return msg
}
