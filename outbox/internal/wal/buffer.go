package wal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

var (
	logColumns   = [...]string{"seq", "created_at", "id", "topic", "key", "headers", "payload"}
	errMalformed = errors.New("a message is not in pgoutput's binary format")
)

// postgresEpoch is the year 2000, in Unix microseconds.
const postgresEpoch = 946_684_800_000_000

// Arrival is a run of streamed events, in commit order. It may begin and end
// within a transaction: pgoutput sends one only once it has committed.
type Arrival struct {
	eventlog.Decoder
	// XIDs are the low 32 bits of the events' transaction ids.
	XIDs []uint32
}

// buffer turns pgoutput's messages into events, and holds at most a page of
// them. What gathers while its reader is busy is taken as one.
type buffer struct {
	schema pg.Schema
	// relation is the log's oid, and columns has the place of each of logColumns.
	relation uint32
	columns  [len(logColumns)]int
	xid      uint32
	tuple    [][]byte

	mu             sync.Mutex
	held           Arrival
	arrived, taken pause.Signal
}

func newBuffer(schema pg.Schema) *buffer {
	return &buffer{schema: schema, arrived: pause.NewSignal(), taken: pause.NewSignal()}
}

// put takes in one message. For a commit, it returns where that ends.
func (b *buffer) put(ctx context.Context, data []byte) (pglogrepl.LSN, error) {
	if len(data) == 0 {
		return 0, errMalformed
	}
	if pglogrepl.MessageType(data[0]) == pglogrepl.MessageTypeInsert {
		return 0, b.insert(ctx, data[1:])
	}
	msg, err := pglogrepl.Parse(data)
	switch msg := msg.(type) {
	case *pglogrepl.BeginMessage:
		b.xid = msg.Xid
	case *pglogrepl.RelationMessage:
		err = b.describe(msg)
	case *pglogrepl.CommitMessage:
		b.arrived.Raise()
		return msg.TransactionEndLSN, nil
	}
	return 0, err
}

// describe ignores other tables, which someone's own publication may have.
func (b *buffer) describe(table *pglogrepl.RelationMessage) error {
	if table.Namespace != string(b.schema) || table.RelationName != "outbox" {
		return nil
	}
	b.relation = table.RelationID
	for i, name := range logColumns {
		b.columns[i] = slices.IndexFunc(table.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		if b.columns[i] < 0 {
			return fmt.Errorf("the column %s is not published", name)
		}
	}
	return nil
}

// insert reads a row in place. pglogrepl would allocate twice for each column,
// which is a quarter of all the relay's work.
func (b *buffer) insert(ctx context.Context, data []byte) error {
	const head = 4 + 1 + 2 // the table's oid, 'N' and the number of columns
	if len(data) < head {
		return errMalformed
	}
	if binary.BigEndian.Uint32(data) != b.relation {
		return nil
	}
	b.tuple = b.tuple[:0]
	for data = data[head:]; len(data) > 0; {
		if data[0] == pglogrepl.TupleDataTypeNull {
			b.tuple, data = append(b.tuple, nil), data[1:]
			continue
		}
		if len(data) < 5 || int64(binary.BigEndian.Uint32(data[1:])) > int64(len(data)-5) {
			return errMalformed
		}
		end := 5 + binary.BigEndian.Uint32(data[1:])
		b.tuple, data = append(b.tuple, data[5:end]), data[end:]
	}
	var v [len(logColumns)][]byte
	for i, at := range b.columns {
		if at >= len(b.tuple) {
			return errMalformed
		}
		v[i] = b.tuple[at]
	}
	if len(v[0]) != 8 || len(v[1]) != 8 {
		return errMalformed
	}
	seq, createdAt := int64(binary.BigEndian.Uint64(v[0])), time.UnixMicro(postgresEpoch+int64(binary.BigEndian.Uint64(v[1])))

	b.mu.Lock()
	for b.held.Full() {
		b.mu.Unlock()
		b.arrived.Raise()
		select {
		case <-b.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	if n := len(b.held.XIDs); n == 0 || b.held.XIDs[n-1] != b.xid {
		b.held.XIDs = append(b.held.XIDs, b.xid)
	}
	b.held.Decode(seq, createdAt, v[2], v[3], v[4], v[5], v[6])
	return nil
}

func (b *buffer) take(join *eventlog.Page) (events Arrival, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(join.Seqs) > 0 && (len(join.Seqs)+len(b.held.Seqs) > eventlog.PageRows || join.Bytes+b.held.Bytes > eventlog.PageBytes) {
		b.arrived.Raise()
		return Arrival{}, false
	}
	events, b.held = b.held, Arrival{}
	b.taken.Raise()
	return events, true
}
