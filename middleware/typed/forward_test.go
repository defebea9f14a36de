package typed_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

func TestAReceivedMessagesHeadersDoNotDescribeTheNewPayload(t *testing.T) {
	t.Parallel()
	received := map[string]string{"tenant": "acme", millrace.MetaVersion: "2", millrace.MetaContentType: "application/protobuf"}
	event, err := typed.Define[string]("order.noted", 0).Encode(t.Context(), outbox.Event{Topic: "notes", Headers: received}, "hello")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"tenant": "acme"}, event.Headers)
	require.Len(t, received, 3, "the caller's map was changed")
}
