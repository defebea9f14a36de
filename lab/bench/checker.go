package main

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
)

// checker returns a function that judges the workload's records as they are read.
func (w *workload) checker() func(*kgo.Record) error {
	seen, latest := make([]bool, w.events), make([]int, w.keys)
	return func(r *kgo.Record) error {
		if len(r.Value) != w.payload || uint(numberOf(r.Value)) >= uint(w.events) {
			return errors.New("it is none of the events")
		}
		i := numberOf(r.Value)
		want, account := w.event(i), w.accounts[i]
		id, headers := "", 0
		for _, h := range r.Headers {
			if h.Key == millrace.HeaderID || h.Key == "id" { // the latter is Debezium's
				id = string(h.Value)
			} else if value, ok := want.headers[h.Key]; ok && value == string(h.Value) {
				headers++
			}
		}
		switch {
		case w.void[i]:
			return fmt.Errorf("event %d was rolled back", i)
		case seen[i]:
			return fmt.Errorf("event %d came twice", i)
		case id != want.id || string(r.Key) != want.key || r.Topic != want.topic:
			return fmt.Errorf("event %d has the wrong id, key or topic", i)
		case headers != w.headers || !bytes.Equal(r.Value, want.payload):
			return fmt.Errorf("event %d has the wrong headers or payload", i)
		case !w.keyless && i < latest[account]:
			return fmt.Errorf("event %d came after event %d of its key", i, latest[account])
		}
		seen[i], latest[account] = true, i
		return nil
	}
}
