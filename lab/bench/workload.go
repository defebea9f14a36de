package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

// shape describes a stream of events at full scale.
type shape struct {
	events, payload, headers int
	topics, partitions       int
	// keys is half the events, up to 10,000, if zero.
	keys          int
	zipf, keyless bool
	randomIDs     bool
	// rollbackEvery applies where each event has a transaction of its own.
	rollbackEvery int
}

func standard(events int) shape {
	return shape{events: events, payload: 256, headers: 2, topics: 1, partitions: 6}
}

func (s shape) with(change func(*shape)) shape {
	change(&s)
	return s
}

// workload is a shape's events. Each is a function of its number, so that what
// arrives can be checked without having been kept.
type workload struct {
	shape
	topicNames []string
	metadata   map[string]string
	// accounts holds the row that each event changes, which is also its key.
	accounts []int32
	// void marks the events that must have no effect.
	void  []bool
	began time.Time
}

type event struct {
	number         int
	id, topic, key string
	payload        []byte
	headers        map[string]string
}

// workload scales the shape and creates its topics.
func (t *trial) workload(ctx context.Context, s shape) (*workload, error) {
	s.events = t.size(s.events)
	s.keys = cmp.Or(s.keys, min(10_000, s.events/2))
	w := &workload{
		shape: s, metadata: map[string]string{}, began: time.Now(),
		accounts: make([]int32, s.events), void: make([]bool, s.events),
	}
	for i := range s.headers {
		w.metadata[fmt.Sprint("header-", i)] = string(text()[i*16:][:16])
	}
	for i := range s.topics {
		w.topicNames = append(w.topicNames, fmt.Sprint(t.topicPrefix, t.name, "_", i))
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(s.keys-1))
	for i := range s.events {
		if w.accounts[i] = int32(i % s.keys); s.zipf {
			w.accounts[i] = int32(zipf.Uint64())
		}
		// Counted so that each key has both fates.
		w.void[i] = s.rollbackEvery > 0 && (i+i/s.keys)%s.rollbackEvery == 1
	}
	return w, t.createTopics(ctx, s.partitions, w.topicNames)
}

// effects is how many of the events are not void.
func (w *workload) effects() int {
	n := 0
	for _, void := range w.void {
		if !void {
			n++
		}
	}
	return n
}

func (w *workload) event(i int) event {
	account := int(w.accounts[i])
	e := event{number: i, id: w.id(i), topic: w.topicNames[account%w.topics], headers: w.metadata}
	if !w.keyless {
		e.key = "account-" + strconv.Itoa(account)
	}
	e.payload = append(binary.BigEndian.AppendUint64(make([]byte, 0, w.payload), uint64(i)), w.body(i)...)
	return e
}

func (w *workload) slice(from, to int) []event {
	events := make([]event, 0, to-from)
	for i := from; i < to; i++ {
		events = append(events, w.event(i))
	}
	return events
}

// chunks calls fn with the events from..to in order, a few megabytes at a time.
func (w *workload) chunks(from, to int, fn func([]event) error) error {
	for step := min(5000, 8<<20/w.payload); from < to; from += step {
		if err := fn(w.slice(from, min(from+step, to))); err != nil {
			return err
		}
	}
	return nil
}

const numberBytes = 8

func numberOf(payload []byte) int { return int(binary.BigEndian.Uint64(payload)) }

func (w *workload) body(i int) []byte {
	size := w.payload - numberBytes
	return text()[i*7919%(len(text())-size):][:size]
}

// text is random so that no side gains from compression.
var text = sync.OnceValue(func() []byte {
	raw := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw) // it cannot fail
	return base64.URLEncoding.AppendEncode(nil, raw)
})

// id is laid out as a UUID, and sorts by number as a UUIDv7 does by time.
func (w *workload) id(i int) string {
	random := rand.NewPCG(uint64(w.began.UnixNano()), uint64(i))
	high, low := uint64(w.began.UnixMilli())<<16+uint64(i), random.Uint64()
	if w.randomIDs {
		high = random.Uint64()
	}
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], high)
	binary.BigEndian.PutUint64(raw[8:], low)
	h := hex.EncodeToString(raw[:])
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}
