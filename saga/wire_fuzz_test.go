package saga

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

const someKey = "0190a1b2-0000-7000-8000-000000000001"

func received(e outbox.Event) *message.Message {
	e.Headers[millrace.MetaType] = e.Type
	return &message.Message{Payload: e.Payload, Metadata: e.Headers}
}

// A reply that is taken may be stored, as JSON, until its definition is deployed.
func FuzzReplyIsRefusedOrKeptWhole(f *testing.F) {
	f.Add("trip", "1", "", string(doing)+"/1/"+someKey+"/a/b", "ok", []byte(`{}`))
	f.Add("trip", "1", "", string(undoing)+"/-1/"+someKey+"/a", "rejected", []byte("\x00\xff"))
	f.Add("trip", "1", wakeKind, "", "", []byte{})
	f.Add("trip", "1", "", string(doing)+"/1/"+someKey+"/\xff", "ok", []byte{})
	f.Add("trip\x00", " 1", "", "///", "OK", []byte{})
	f.Fuzz(func(t *testing.T, name, id, kind, text, outcome string, payload []byte) {
		to, in, err := parseInput(&message.Message{Payload: payload, Metadata: message.Metadata{
			headerName: name, headerID: id, headerKind: kind, headerToken: text, headerOutcome: outcome,
		}})
		if err != nil {
			require.ErrorContains(t, err, "its header saga_")
			return
		}
		require.Equal(t, ref{name, id}, to)
		require.True(t, pg.IsText(name) && pg.IsText(id), "they go into SQL")
		r, isReply := in.(reply)
		if require.Equal(t, kind != wakeKind, isReply); !isReply {
			return
		}
		again, ok := parseToken(r.String())
		require.True(t, ok)
		require.Equal(t, r.token, again)
		require.True(t, pg.IsText(r.Reason))

		stored, err := json.Marshal(r)
		require.NoError(t, err)
		var loaded reply
		require.NoError(t, json.Unmarshal(stored, &loaded))
		require.Equal(t, r.token, loaded.token)
		require.Equal(t, [3]string{outcome, r.Reason, string(r.Result)}, [3]string{string(loaded.Verdict), loaded.Reason, string(loaded.Result)})
	})
}

// One that is taken and cannot be answered would fail only after its handler has run.
func FuzzCommandIsRefusedOrCanBeAnswered(f *testing.F) {
	f.Add("trip", "1", string(doing), someKey, "t", "replies", "2030-01-02T03:04:05Z")
	f.Add("trip", "1", string(undoing), "{"+someKey+"}", "t", "replies", "0001-01-02T03:04:05.6+07:00")
	f.Add("trip", "\xff", string(doing), someKey, "t", "replies", "2030-01-02T03:04:05Z")
	f.Add("trip", "1", string(doing), someKey, "t", "re\x00plies", "2030-01-02T03:04:05Z")
	f.Add("", "", "", "", "", "", "")
	f.Fuzz(func(t *testing.T, name, id, kind, key, text, replyTo, expires string) {
		c, err := parseCommand(&message.Message{Metadata: message.Metadata{
			headerName: name, headerID: id, headerKind: kind, headerKey: key, headerToken: text, headerReplyTo: replyTo, headerExpires: expires,
		}})
		if err != nil {
			require.ErrorContains(t, err, "its header saga_")
			return
		}
		answered := c.replyEvent(answer{Verdict: accepted})
		require.NoError(t, outbox.Writer{}.Add(t.Context(), &pg.Deferred{}, answered))
		require.Equal(t, []string{name, id, text}, []string{answered.Headers[headerName], answered.Headers[headerID], answered.Headers[headerToken]})

		if year := c.expires.UTC().Year(); year < 0 || year > 9999 {
			return // RFC 3339 cannot say it in UTC
		}
		again, err := parseCommand(received(c.event()))
		require.NoError(t, err)
		require.Equal(t, c.key, again.key)
		require.WithinDuration(t, c.expires, again.expires, time.Second)
	})
}
