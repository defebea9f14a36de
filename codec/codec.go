// Package codec says how a Go value becomes a payload and headers, and back. Package
// middleware/typed and a saga's commands take any [Codec].
//
// [JSON] is the default. The others have packages of their own, so that only their users
// compile them: protobuf, cloudevents, and those under registry for Confluent Schema Registry.
package codec

import (
	"context"
	"errors"
	"net"
	"reflect"

	"github.com/millrace-go/millrace/internal/retry"
)

// Message is the part of an event that a codec reads and writes.
type Message struct {
	// ID is the event's id. It is empty in Encode if none was chosen, and the codec may then set it.
	ID string
	// Topic is set only in Encode.
	Topic string
	// Type is the name of the event's type, or of a saga's command.
	Type string
	// ContentType travels as the header millrace.MetaContentType.
	ContentType string
	// Headers may be nil, and belongs to the caller. To change it, replace it with a copy.
	Headers map[string]string
	// Payload is nil for a tombstone.
	Payload []byte
	// Unwrapped is set by an [Identifier] that has taken Payload out of its envelope, so that Decode does not
	// do so again.
	Unwrapped bool
}

// Codec encodes and decodes payloads. It must be safe for concurrent use.
//
// Both methods get a pointer to the value, and never a pointer to a pointer: for a type
// declared as *pb.Order, they get a *pb.Order.
type Codec interface {
	// Encode returns msg with value in it.
	Encode(ctx context.Context, msg Message, value any) (Message, error)
	// Decode fills into. In package typed its error makes a dead letter at once, unless it [IsTemporary].
	Decode(ctx context.Context, msg Message, into any) error
}

// Identifier is a [Codec] whose format names each event's type. Package typed asks it
// about messages that lack Millrace's own type header.
type Identifier interface {
	// Identify returns msg with its Type set, or unchanged if msg is not in this format.
	// What it returns is given to Decode.
	Identify(ctx context.Context, msg Message) (Message, error)
}

// Encode calls c.Encode with a pointer to value, or with value itself if that is a pointer.
func Encode[T any](ctx context.Context, c Codec, msg Message, value T) (Message, error) {
	if reflect.TypeFor[T]().Kind() == reflect.Pointer {
		return c.Encode(ctx, msg, value)
	}
	return c.Encode(ctx, msg, new(value))
}

// Decode calls c.Decode for a new T. If T is a pointer, it points to a new value.
func Decode[T any](ctx context.Context, c Codec, msg Message) (T, error) {
	if t := reflect.TypeFor[T](); t.Kind() == reflect.Pointer {
		// This fails only for a pointer type that has a name of its own.
		if pointer, ok := reflect.New(t.Elem()).Interface().(T); ok {
			return pointer, c.Decode(ctx, msg, pointer)
		}
	}
	value := new(T)
	err := c.Decode(ctx, msg, value)
	return *value, err
}

// Temporary marks a decoder's error as one that says nothing about the payload, such as a
// registry's 503. The message is tried again. Temporary(nil) is nil.
func Temporary(err error) error {
	if err == nil {
		return nil
	}
	return &retry.Advice{Err: err}
}

// IsTemporary reports whether err is from [Temporary], inbox.RetryAfter or inbox.Snooze,
// from the network, or from a context that has ended.
func IsTemporary(err error) bool {
	if advice, ok := errors.AsType[*retry.Advice](err); ok {
		return !advice.Never
	}
	_, fromNetwork := errors.AsType[net.Error](err)
	return fromNetwork || errors.Is(err, context.Canceled)
}
