package typed_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/protobuf"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/middleware/typed"
)

func keep[E any](_ context.Context, got *any, e E) error {
	*got = e
	return nil
}

func TestADecodersPassingFailureIsTriedAgain(t *testing.T) {
	t.Parallel()
	unavailable := errors.New("503")
	for _, c := range []struct {
		err       error
		permanent bool
	}{
		{codec.Temporary(unavailable), false},
		{inbox.RetryAfter(time.Second, unavailable), false},
		{fmt.Errorf("fetch: %w", &net.OpError{Op: "dial", Err: unavailable}), false},
		{context.DeadlineExceeded, false},
		{context.Canceled, false},
		{errors.New("bad bytes"), true},
		{inbox.Permanent(context.Canceled), true},
	} {
		handle, err := typed.Handler(typed.Config{Unmarshal: func([]byte, any) error { return c.err }}, typed.On(placed, keep))
		require.NoError(t, err)
		err = handle(t.Context(), new(any), event("order.placed", "1", "{}"))
		require.ErrorIs(t, err, c.err)
		require.Equal(t, c.permanent, inbox.IsPermanent(err), c.err)
		require.Equal(t, c.permanent, errors.Is(err, typed.ErrUnreadable), c.err)
	}
}

func TestADecoderGetsThePointerThatATypeIsDeclaredAs(t *testing.T) {
	t.Parallel()
	cfg := typed.Config{Unmarshal: func(payload []byte, into any) error { return proto.Unmarshal(payload, into.(proto.Message)) }}
	handle, err := typed.Handler(cfg, typed.On(typed.Define[*shoppb.Placed]("placed", 0), keep))
	require.NoError(t, err)
	var got any
	require.NoError(t, handle(t.Context(), &got, event("placed", "", "\x10\x07")))
	require.EqualValues(t, 7, got.(*shoppb.Placed).GetCents())
}

func TestEachVersionKeepsItsCodec(t *testing.T) {
	t.Parallel()
	v2 := typed.Upcast(placedV1, 2, func(old PlacedV1) (*shoppb.Placed, error) {
		return &shoppb.Placed{Cents: old.Euros * 100}, nil
	}).With(protobuf.Codec{})
	v3 := typed.Upcast(v2, 3, func(old *shoppb.Placed) (*shoppb.Placed, error) { return old, nil })
	handle, err := typed.Handler(typed.Config{}, typed.On(v3, keep))
	require.NoError(t, err)
	for version, payload := range map[string]string{"1": `{"euros": 1}`, "2": "\x10\x64", "3": "\x10\x64"} {
		var got any
		require.NoError(t, handle(t.Context(), &got, event("order.placed", version, payload)))
		require.EqualValues(t, 100, got.(*shoppb.Placed).GetCents())
	}
	_, err = placedV1.With(nil).Event("orders", "", PlacedV1{})
	require.ErrorContains(t, err, "codec is nil")
}

func TestTypeOfNamesAPartnersEvents(t *testing.T) {
	t.Parallel()
	cfg := typed.Config{TypeOf: func(msg *message.Message) string { return msg.Metadata["eventType"] }}
	handle, err := typed.Handler(cfg, typed.On(typed.Define[int]("count", 0), keep), typed.On(typed.Define[string]("name", 0), keep))
	require.NoError(t, err)
	msg := message.NewMessage("", []byte("7"))
	var got any
	require.ErrorIs(t, handle(t.Context(), &got, msg), typed.ErrUnknownType)

	msg.Metadata["eventType"] = " Count\r\n"
	require.NoError(t, handle(t.Context(), &got, msg))
	require.Equal(t, 7, got)

	msg.Metadata[millrace.MetaType], msg.Payload = "name", []byte(`"a"`)
	require.NoError(t, handle(t.Context(), &got, msg))
	require.Equal(t, "a", got, "Millrace's own header comes first")
}
