package typed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/wire"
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
	// TypeOf names the type of a message that lacks millrace.MetaType: from a partner's own
	// header, say, or always the same for a topic of one type. If it is nil or returns "", the
	// types' codecs are asked. It is not called for a tombstone.
	TypeOf func(msg *message.Message) string
	// Unmarshal decodes the payloads of types that have no codec; JSON if nil. It gets a
	// pointer, and its error is judged, as in [codec.Codec].
	Unmarshal func(payload []byte, into any) error
}

// Handler returns a function, for middleware.Consumer.Handle, that runs the route
// of each message's type.
func Handler[T any](cfg Config, routes ...Route[T]) (func(ctx context.Context, tx T, msg *message.Message) error, error) {
	byName, err := index(routes, cfg.Ignore)
	if err != nil {
		return nil, err
	}
	h := &handler[T]{cfg: cfg, byName: byName, fallback: codec.JSON{}}
	if cfg.Unmarshal != nil {
		h.fallback = unmarshaler{unmarshal: cfg.Unmarshal}
	}
	for _, r := range routes {
		h.identifiers = append(h.identifiers, r.identifiers...)
	}
	return h.handle, nil
}

type handler[T any] struct {
	cfg         Config
	byName      map[string]*Route[T]
	identifiers []codec.Identifier
	// fallback is the codec of types that have none.
	fallback codec.Codec
}

// unmarshaler is Config.Unmarshal as a codec. Its Encode is never called.
type unmarshaler struct {
	codec.JSON
	unmarshal func(payload []byte, into any) error
}

func (u unmarshaler) Decode(_ context.Context, msg codec.Message, into any) error {
	return u.unmarshal(msg.Payload, into)
}

func (h *handler[T]) handle(ctx context.Context, tx T, received *message.Message) error {
	msg := codec.Message{
		ID: received.UUID, Type: received.Metadata[millrace.MetaType], ContentType: wire.ContentType(received.Metadata),
		Headers: received.Metadata, Payload: received.Payload,
	}
	route, err := h.choose(ctx, received, &msg)
	if err != nil {
		return err
	}
	if route == nil || route.handle == nil {
		if attempt := engine.AttemptIn(ctx); attempt != nil {
			attempt.Ignore()
		}
		return nil
	}
	msg.Type = route.name
	return route.handle(&messageContext{ctx, received}, tx, msg, h.fallback)
}

// choose returns a message's route, or nil to pass it over. It may change msg, as
// [codec.Identifier] says.
func (h *handler[T]) choose(ctx context.Context, received *message.Message, msg *codec.Message) (*Route[T], error) {
	tombstone := received.Payload == nil
	if tombstone && h.byName[tombstoneRoute] != nil {
		return h.byName[tombstoneRoute], nil
	}
	route := h.lookUp(msg.Type)
	if route == nil && headerText(msg.Type) == "" {
		if err := h.identify(ctx, received, msg); err != nil {
			return nil, decodeFailure("a message whose type is not yet known", err)
		}
		route = h.lookUp(msg.Type)
	}
	if route != nil {
		return route, nil
	}
	var problem string
	switch name := headerText(msg.Type); {
	case name == "" && tombstone:
		return nil, nil
	case name == "":
		problem = "the message has no header " + millrace.MetaType + ", and no codec finds its type; set Config.TypeOf"
	case isEncoded(name):
		problem = fmt.Sprintf("%.80q is not plain text; have its producer send the name alone", name)
	case h.cfg.IgnoreUnknown:
		return nil, nil
	default:
		problem = fmt.Sprintf("%.80q; deploy a handler for it or add it to Config.Ignore, then retry", name)
	}
	return nil, inbox.Permanent(fmt.Errorf("typed: %w: %s", ErrUnknownType, problem))
}

// lookUp returns the route of a type's name as a producer wrote it, or nil.
func (h *handler[T]) lookUp(name string) *Route[T] {
	if name == "" || name == tombstoneRoute {
		return nil
	}
	if route := h.byName[name]; route != nil {
		return route
	}
	return h.byName[strings.ToLower(headerText(name))]
}

// identify sets the type of a message that has no header for it, or leaves it empty.
func (h *handler[T]) identify(ctx context.Context, received *message.Message, msg *codec.Message) error {
	msg.Type = ""
	if h.cfg.TypeOf != nil && received.Payload != nil {
		msg.Type = h.cfg.TypeOf(received)
	}
	for _, identifier := range h.identifiers {
		if msg.Type != "" {
			break
		}
		identified, err := identifier.Identify(ctx, *msg)
		if err != nil {
			return err
		}
		*msg = identified
	}
	return nil
}

// index folds letter case, or a slip in a producer would be ignored as another type.
// An ignored type is a route without a handler.
func index[T any](routes []Route[T], ignore []string) (map[string]*Route[T], error) {
	if len(routes) == 0 {
		return nil, errors.New("typed: a handler needs at least one route")
	}
	routes = slices.Clone(routes)
	for _, name := range ignore {
		if name = headerText(name); name != "" {
			routes = append(routes, Route[T]{name: name})
		}
	}
	byName := map[string]*Route[T]{}
	for _, r := range routes {
		folded := strings.ToLower(r.name)
		if _, twice := byName[folded]; twice {
			r.err = errors.New("it is given twice; route only its newest version, and do not ignore it too")
		}
		if r.err != nil {
			return nil, fmt.Errorf("typed: type %q: %w", r.name, r.err)
		}
		byName[folded] = &r
		byName[r.name] = &r // spares most messages the folding
	}
	return byName, nil
}

// messageContext is context.WithValue, without the cost of checking its key for each message.
type messageContext struct {
	context.Context
	msg *message.Message
}

type messageKey struct{}

func (c *messageContext) Value(key any) any {
	if key == (messageKey{}) {
		return c.msg
	}
	return c.Context.Value(key)
}

// Message returns the message that a route's handler was called for, with its id
// and metadata, and its payload as it was written. It is nil anywhere else.
func Message(ctx context.Context) *message.Message {
	msg, _ := ctx.Value(messageKey{}).(*message.Message)
	return msg
}
