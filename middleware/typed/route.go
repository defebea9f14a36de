package typed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/inbox"
)

// Route is the handler of one type, with transactions of type T.
type Route[T any] struct {
	name        string
	err         error
	identifiers []codec.Identifier
	// handle is nil for a type that is ignored. fallback is for a type without a codec.
	handle func(ctx context.Context, tx T, msg codec.Message, fallback codec.Codec) error
}

// On routes all versions of a type to fn.
func On[T, E any](t Type[E], fn func(ctx context.Context, tx T, event E) error) Route[T] {
	r := Route[T]{name: t.name, err: t.check(), identifiers: t.allIdentifiers()}
	if fn == nil {
		r.err = errors.New("its handler is nil")
	}
	r.handle = func(ctx context.Context, tx T, msg codec.Message, fallback codec.Codec) error {
		version, err := t.find(msg.Headers[millrace.MetaVersion])
		if err != nil {
			return inbox.Permanent(err)
		}
		event, err := t.read(ctx, version, msg, fallback)
		if err != nil {
			return decodeFailure(fmt.Sprintf("version %d of %q", version, t.name), err)
		}
		return fn(ctx, tx, event)
	}
	return r
}

// decodeFailure makes a dead letter of a codec's error, unless it may pass.
func decodeFailure(what string, err error) error {
	if codec.IsTemporary(err) {
		return fmt.Errorf("typed: decode %s: %w", what, err)
	}
	return inbox.Permanent(fmt.Errorf("typed: %w: %s: %w", ErrUnreadable, what, err))
}

// find returns the declared version that a header names.
func (t *Type[E]) find(header string) (version int, err error) {
	version, err = strconv.Atoi(cmp.Or(header, "0"))
	if err != nil {
		header = headerText(header)
		version, err = strconv.Atoi(cmp.Or(header, "0"))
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
	r.handle = func(ctx context.Context, tx T, msg codec.Message, _ codec.Codec) error {
		return fn(ctx, tx, msg.Headers[millrace.MetaKey])
	}
	return r
}

// tombstoneRoute names the route of [OnTombstone]. No header's text starts with a space.
const tombstoneRoute = " tombstone"
