package eventlog

import (
	"sync"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

var writtenSignals sync.Map // pg.Schema → pause.Signal

// Written is the signal by which this process's writers wake its relay. It is
// only a hint, and stands in for NOTIFY, which would serialise their commits.
func Written(schema pg.Schema) pause.Signal {
	stored, ok := writtenSignals.Load(schema)
	if !ok {
		stored, _ = writtenSignals.LoadOrStore(schema, pause.NewSignal())
	}
	signal, _ := stored.(pause.Signal)
	return signal
}
