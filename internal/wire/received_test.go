package wire_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/wire"
)

func messageOf(r wire.Received) *message.Message {
	msg := message.NewMessage("", nil)
	r.CopyTo(msg)
	return msg
}

func TestARecordOutlivesItsDecoderAndWhatHandlersDoToIt(t *testing.T) {
	fetch := []byte("xyz")
	var decoder wire.Decoder
	decoder.Header("tenant", fetch[:1])
	record := decoder.Record(wire.Origin{}, fetch[:2], []byte("xyz"))
	clear(messageOf(record).Payload)
	clear(fetch)
	decoder.Record(wire.Origin{}, []byte("another key"), nil)

	again := messageOf(record)
	require.EqualValues(t, "xyz", again.Payload)
	require.Equal(t, "x", again.Metadata["tenant"])
	require.Equal(t, "xy", record.Key)
}

func TestATimeHeaderOutranksTheRecordsTimestamp(t *testing.T) {
	appended := wire.Origin{Timestamp: time.UnixMilli(1500)}
	var decoder wire.Decoder
	decoder.Header(wire.MetaTime, []byte("2001-02-03T04:05:06Z"))
	require.Equal(t, "2001-02-03T04:05:06Z", messageOf(decoder.Record(appended, nil, nil)).Metadata[wire.MetaTime])
	require.Equal(t, "1970-01-01T00:00:01.5Z", messageOf(decoder.Record(appended, nil, nil)).Metadata[wire.MetaTime])
}
