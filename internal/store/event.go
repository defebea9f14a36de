package store

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
)

// Event is what a claim records.
type Event struct {
	// ID has been through pg.Name.
	ID string
	// Time is nil if it is not known.
	Time *time.Time
	// Position is set for a Kafka record that has only a timestamp for its time. A
	// producer can put anything there, so the offset tells old records from new.
	Position    *Position
	Fingerprint Fingerprint
}

// Position is where a record was found.
type Position struct {
	// Source is "topic/partition".
	Source string
	Offset int64
	// Stamp is the record's timestamp in milliseconds, or 0 if it is beyond any date.
	Stamp int64
}

// maxSourceBytes is above Kafka's longest topic name with a partition.
const maxSourceBytes = 300

// NewEvent returns the event of a message.
func NewEvent(id string, metadata message.Metadata, fingerprint Fingerprint) Event {
	text := metadata[wire.MetaTime]
	at, err := time.Parse(wire.TimeLayout, text)
	e := Event{ID: pg.Name(id), Time: claimTime(at), Fingerprint: fingerprint}
	if e.Time != nil && text != metadata[wire.MetaRecordTime] {
		return e
	}
	e.Position = parsePosition(metadata[wire.MetaPosition])
	if e.Position == nil {
		return e
	}
	if err == nil {
		e.Position.Stamp = at.UnixMilli()
	}
	if time.Until(at) > 24*time.Hour {
		e.Time = nil // it would keep the claim for as long
	}
	return e
}

// claimTime returns nil for a time that is not after 1970, as on a record without a timestamp.
func claimTime(at time.Time) *time.Time {
	if at.Unix() <= 0 {
		return nil
	}
	// Drivers differ over nanoseconds, and lib/pq sends zones that PostgreSQL refuses.
	return new(at.UTC().Truncate(time.Microsecond))
}

func parsePosition(text string) *Position {
	slash := strings.LastIndexByte(text, '/')
	if slash <= 0 || slash > maxSourceBytes || !pg.IsASCII(text) || !pg.IsText(text) {
		return nil
	}
	offset, err := strconv.ParseInt(text[slash+1:], 10, 64)
	if err != nil || offset < 0 {
		return nil
	}
	return &Position{Source: text[:slash], Offset: offset}
}

// text returns the form that the tables hold, or "" for nil.
func (p *Position) text() string {
	if p == nil {
		return ""
	}
	return p.Source + "/" + strconv.FormatInt(p.Offset, 10) + "@" + strconv.FormatInt(p.Stamp, 10)
}

// Fingerprint is a checksum of a message's key in its upper half, and of its payload in
// the lower. It tells a repeat from another event that has the same id.
type Fingerprint int64

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// FingerprintOf returns the fingerprint of a key and a payload.
func FingerprintOf(key string, payload []byte) Fingerprint {
	return Fingerprint(crc32.Checksum([]byte(key), castagnoli))<<32 | Fingerprint(crc32.Checksum(payload, castagnoli))
}

// OtherKey reports whether both messages have a key, and the keys differ.
func (f Fingerprint) OtherKey(other Fingerprint) bool {
	return f>>32 != other>>32 && f>>32 != 0 && other>>32 != 0
}

// OtherPayload reports whether the payloads differ.
func (f Fingerprint) OtherPayload(other Fingerprint) bool { return uint32(f) != uint32(other) }

// OwnID returns the id that the event is kept under if another event has taken its id.
// It is the same for every delivery of the event.
func (e Event) OwnID() string { return pg.Name(fmt.Sprintf("%s#%016x", e.ID, uint64(e.Fingerprint))) }
