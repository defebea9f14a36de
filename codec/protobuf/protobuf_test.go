package protobuf_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/protobuf"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/millracetest"
)

var placed = typed.Define[*shoppb.Placed]("order.placed", 1).With(protobuf.Codec{})

func Example() {
	event, err := placed.Event("orders", "o-1", &shoppb.Placed{Order: "o-1", Cents: 150})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s % x\n", event.ContentType, event.Payload)
	// Output: application/protobuf 0a 03 6f 2d 31 10 96 01
}

func TestAnEventReachesItsHandlerThroughTheOutbox(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	want := []*shoppb.Placed{{Order: "o-1", Lines: []*shoppb.Placed_Line{{Sku: "a"}}}, {}}
	for _, value := range want {
		event, err := placed.Event("orders", "k", value)
		require.NoError(t, err)
		env.Add(event)
	}
	stored := env.Events("orders")
	require.Len(t, stored, len(want))
	for i, event := range stored {
		require.Equal(t, "application/protobuf", event.ContentType)
		var got *shoppb.Placed
		handle, err := typed.Handler(typed.Config{}, typed.On(placed, func(_ context.Context, _ any, e *shoppb.Placed) error {
			got = e
			return nil
		}))
		require.NoError(t, err)
		require.NoError(t, handle(t.Context(), nil, millracetest.Message(event)))
		require.True(t, proto.Equal(want[i], got), "a message of zeros is no tombstone")
	}
}

func TestWhatIsNotProtobufIsRefused(t *testing.T) {
	t.Parallel()
	for want, msg := range map[string]codec.Message{
		"tombstone":    {},
		"content type": {ContentType: "Application/JSON; charset=utf-8", Payload: []byte("00")},
		"srproto":      {Payload: []byte("\x00\x00\x00\x00\x01\x00")},
		"wire-format":  {Payload: []byte("\x0a\x09o")},
	} {
		_, err := codec.Decode[*shoppb.Placed](t.Context(), protobuf.Codec{}, msg)
		require.ErrorContains(t, err, want)
	}
	_, err := placed.Event("orders", "k", nil)
	require.ErrorContains(t, err, "is nil")
	_, err = typed.Define[int]("n", 0).With(protobuf.Codec{}).Event("orders", "k", 1)
	require.ErrorContains(t, err, "not a generated message")
}
