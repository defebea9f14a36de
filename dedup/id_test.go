package dedup_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
)

func idInJSON(t *testing.T, payload string) string {
	t.Helper()
	id, err := dedup.FromJSON("id")(message.NewMessage("", []byte(payload)))
	require.NoError(t, err, payload)
	return id
}

func TestJSONIDsThatAreNotUnicodeStayApart(t *testing.T) {
	t.Parallel()
	written := []string{"\xc4-1", "\xd6-1", `\ud800-1`, `\udc00-1`, `\\ud800-1`, "\uFFFD-1", "\uFFFD\xc4", "\uFFFD\xd6", `\\ufffd\ud800`, `\\ufffd\ud801`}
	ids := map[string]bool{}
	for _, id := range written {
		ids[idInJSON(t, `{"id":"`+id+`"}`)] = true
	}
	require.Len(t, ids, len(written))
}

func TestSoundJSONIDsKeepTheirStoredForm(t *testing.T) {
	t.Parallel()
	for written, want := range map[string]string{
		`"\uFFFD-1"`: "\uFFFD-1", "\"\uFFFD-1\"": "\uFFFD-1", `"\ud83d\ude00\ufffd"`: "😀\uFFFD",
		`0`: "0", `"000"`: "000", `"00000000-0000-0000-0000-000000000001"`: "00000000-0000-0000-0000-000000000001", `" a "`: " a ",
	} {
		require.Equal(t, want, idInJSON(t, `{"id":`+written+`}`))
	}
}

func TestAJSONPayloadMayStartWithAByteOrderMark(t *testing.T) {
	t.Parallel()
	require.Equal(t, "a", idInJSON(t, "\uFEFF"+`{"id":"a"}`))
}

var idFuncs = map[string]dedup.IDFunc{"uuid": dedup.FromUUID, "header": dedup.FromHeader("id"), "json": dedup.FromJSON("id")}

func TestAnIDThatWasNeverSetIsNoID(t *testing.T) {
	t.Parallel()
	for _, id := range []string{
		"00000000-0000-0000-0000-000000000000", "{00000000-0000-0000-0000-000000000000}", "00000000000000000000000000",
		"AAAAAAAAAAAAAAAAAAAAAA==", "null", "None", "undefined", "<nil>", " ",
	} {
		msg := message.NewMessage(id, []byte(`{"id":"`+id+`"}`))
		msg.Metadata.Set("id", id)
		for name, find := range idFuncs {
			_, err := find(msg)
			require.ErrorIs(t, err, dedup.ErrNoID, "%s: %q", name, id)
			require.ErrorContains(t, err, "never set")
		}
	}
	for _, id := range []string{string(make([]byte, 16)), `""`, `"00000000-0000-0000-0000-000000000000"`} {
		_, err := dedup.FromUUID(message.NewMessage(id, nil))
		require.ErrorIs(t, err, dedup.ErrNoID, "%q", id)
	}
}

func TestATombstoneNeedsNoIDOfItsOwn(t *testing.T) {
	t.Parallel()
	tombstone := message.NewMessage("", nil)
	tombstone.Metadata.Set(millrace.MetaPosition, "orders/0/7")
	for name, find := range idFuncs {
		id, err := find(tombstone)
		require.NoError(t, err, name)
		require.Equal(t, "orders/0/7", id)
	}
	tombstone.UUID = "event-1"
	id, err := dedup.FromJSON("id")(tombstone)
	require.NoError(t, err)
	require.Equal(t, "tombstone:event-1", id, "one that is sent twice has one id")
}
