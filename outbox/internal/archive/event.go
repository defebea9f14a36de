// Package archive keeps sent events in compressed JSON Lines files, and reads them back.
package archive

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// Event is an event as the outbox held it. Its JSON is a line of an archive's file, and keeps any bytes.
type Event struct {
	// Seq was its position in the log. With ID, it tells an event that was archived twice.
	Seq int64
	// Time is when it joined the outbox.
	Time           time.Time
	ID, Topic, Key string
	// Headers has its own, and those that carry its type, version and correlation id.
	Headers map[string]string
	// Payload is nil for a tombstone.
	Payload []byte
}

// EventsOf returns the events of a page that was read from the log.
func EventsOf(page eventlog.Page) []Event {
	events := make([]Event, len(page.Seqs))
	for i := range page.Records {
		r := &page.Records[i]
		events[i] = Event{
			Seq: page.Seqs[i], ID: r.ID, Topic: r.Topic, Key: string(r.Key),
			Headers: headers.Unpack(eventlog.StoredHeaders(r)), Payload: r.Payload,
		}
		for _, h := range r.Headers {
			if h.Key == millrace.MetaTime {
				events[i].Time, _ = time.Parse(millrace.TimeLayout, string(h.Value)) // the page's decoder wrote it
			}
		}
	}
	return events
}

// line has text where the bytes are UTF-8, and otherwise base64 under another name.
type line struct {
	Seq           int64             `json:"seq"`
	Time          time.Time         `json:"time"`
	ID            string            `json:"id,omitempty"`
	IDBase64      []byte            `json:"id_base64,omitempty"`
	Topic         string            `json:"topic,omitempty"`
	TopicBase64   []byte            `json:"topic_base64,omitempty"`
	Key           string            `json:"key,omitempty"`
	KeyBase64     []byte            `json:"key_base64,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	HeadersBase64 map[string][]byte `json:"headers_base64,omitempty"` // the names too
	Payload       *string           `json:"payload,omitempty"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
	Tombstone     bool              `json:"tombstone,omitempty"`
}

func textOrBytes(s string) (string, []byte) {
	if utf8.ValidString(s) {
		return s, nil
	}
	return "", []byte(s)
}

// MarshalJSON returns one line.
func (e Event) MarshalJSON() ([]byte, error) {
	l := line{Seq: e.Seq, Time: e.Time, Headers: map[string]string{}, HeadersBase64: map[string][]byte{}}
	l.ID, l.IDBase64 = textOrBytes(e.ID)
	l.Topic, l.TopicBase64 = textOrBytes(e.Topic)
	l.Key, l.KeyBase64 = textOrBytes(e.Key)
	for name, value := range e.Headers {
		if utf8.ValidString(name) && utf8.ValidString(value) {
			l.Headers[name] = value
		} else {
			l.HeadersBase64[base64.StdEncoding.EncodeToString([]byte(name))] = []byte(value)
		}
	}
	switch {
	case e.Payload == nil:
		l.Tombstone = true
	case utf8.Valid(e.Payload):
		l.Payload = new(string(e.Payload))
	default:
		l.PayloadBase64 = e.Payload
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(l)
	return bytes.TrimSpace(out.Bytes()), err
}

// UnmarshalJSON refuses a line that lacks a part, so that no other JSON passes for a tombstone.
func (e *Event) UnmarshalJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	var l line
	if err := json.Unmarshal(text, &l); err != nil {
		return err
	}
	*e = Event{
		Seq: l.Seq, Time: l.Time, ID: l.ID + string(l.IDBase64), Topic: l.Topic + string(l.TopicBase64), Key: l.Key + string(l.KeyBase64),
		Headers: l.Headers, Payload: l.PayloadBase64,
	}
	if l.Payload != nil {
		e.Payload = []byte(*l.Payload)
	}
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	for encoded, value := range l.HeadersBase64 {
		name, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return fmt.Errorf("a name in headers_base64: %w", err)
		}
		e.Headers[string(name)] = string(value)
	}
	if e.ID == "" || e.Topic == "" || e.Time.IsZero() || (e.Payload == nil) != l.Tombstone {
		return errors.New("it needs an id, a topic, a time, and either a payload or tombstone")
	}
	return nil
}
