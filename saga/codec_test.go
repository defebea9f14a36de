package saga_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/cloudevents"
	"github.com/millrace-go/millrace/codec/protobuf"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

var place = saga.Command[*shoppb.Placed, *shoppb.Placed_Line]{Name: "place.v1", Topic: "bookings", Codec: protobuf.Codec{}}

// placing returns a saga of one step, whose data becomes the SKU of the command's result.
func placing(c codec.Codec) (saga.Command[*shoppb.Placed, *shoppb.Placed_Line], saga.Definition[string]) {
	cmd := place
	cmd.Codec = c
	return cmd, saga.Definition[string]{Name: "trip", Version: 1, Steps: []saga.Step[string]{{
		Name: "place", Timeout: time.Hour,
		Do: saga.Call(cmd, func(id string) *shoppb.Placed { return &shoppb.Placed{Order: id} },
			func(data *string, line *shoppb.Placed_Line) { *data = line.GetSku() }),
	}}}
}

// The binary mode of CloudEvents cannot be read without its headers.
var inCloudEvents = cloudevents.Codec{Source: "/shop", Data: protobuf.Codec{}}

func TestCommandsAndResultsTravelInTheirCodec(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]codec.Codec{"protobuf": place.Codec, "CloudEvents": inCloudEvents} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			cmd, trip := placing(c)
			next := s.tap()
			s.participate(saga.ParticipantConfig{}, saga.HandleCall(cmd, func(_ context.Context, _ pgx.Tx, req *shoppb.Placed) (*shoppb.Placed_Line, error) {
				return &shoppb.Placed_Line{Sku: "for " + req.GetOrder()}, nil
			}))
			s.orchestrate(trip)
			s.start(trip, "t")
			require.JSONEq(t, `"for t"`, string(s.await("t", saga.Completed).Data))

			sent := next("place.v1")
			require.Equal(t, "\x0a\x01t", string(sent.Payload))
			require.Equal(t, "application/protobuf", sent.Metadata["content-type"])

			// A command that comes again is answered with the stored result, headers and all.
			replies, err := s.broker.Subscribe(t.Context(), "replies")
			require.NoError(t, err)
			again := message.NewMessage(outbox.NewID(), sent.Payload)
			again.Metadata = sent.Metadata
			require.NoError(t, s.broker.Publish("bookings", again))
			for answers := 0; answers < 2; {
				reply := <-replies
				reply.Ack()
				if reply.Metadata["saga_outcome"] == "ok" {
					answers++
					require.Equal(t, "\x0a\x05for t", string(reply.Payload))
					require.Equal(t, "application/protobuf", reply.Metadata["content-type"])
				}
			}
		})
	}
}

func TestAScenarioUsesTheCommandsCodec(t *testing.T) {
	t.Parallel()
	cmd, trip := placing(inCloudEvents)
	s := saga.NewScenario(t, trip, "t")
	require.Equal(t, "t", saga.Request(s, cmd).GetOrder())
	require.Equal(t, "blue", saga.Reply(s, cmd, &shoppb.Placed_Line{Sku: "blue"}).Data())
}
