package wal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// ErrSetupChanged ends a stream that may have missed events.
var ErrSetupChanged = errors.New("the publication or synchronous_standby_names has changed")

// Stream is one temporary slot. It is never resumed and holds no progress, so
// it is simply ended on any trouble.
type Stream struct {
	source *Source
	session
	// ctx ends, with the reason as its cause, when the stream does.
	ctx context.Context
	end context.CancelCauseFunc
	wg  sync.WaitGroup
	// ready: every transaction that the stream will not bring is visible.
	ready atomic.Bool
	// received is the LSN up to which every commit has been received whole.
	received atomic.Uint64
	// pinged is raised when the server asks for that LSN.
	pinged pause.Signal
	buffer *buffer
}

// Open starts a stream in the background, since making a slot waits for every
// transaction on the server that has written anything.
func (w *Source) Open(ctx context.Context) *Stream {
	s := &Stream{source: w, pinged: pause.NewSignal(), buffer: newBuffer(w.schema)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.wg.Go(func() { s.end(s.run()) })
	return s
}

// Ready reports that the table shows every event that the stream will not bring.
func (s *Stream) Ready() bool { return s.ready.Load() }

// Slot returns the slot's name, once the stream is ready.
func (s *Stream) Slot() string { return s.slot }

// Done is closed when the stream has ended.
func (s *Stream) Done() <-chan struct{} { return s.ctx.Done() }

// Err returns why the stream has ended, or nil.
func (s *Stream) Err() error { return context.Cause(s.ctx) }

// End ends the stream for a reason, and does not wait.
func (s *Stream) End(reason error) { s.end(reason) }

// Arrived is raised when there may be events to take.
func (s *Stream) Arrived() pause.Signal { return s.buffer.arrived }

// Take returns all that has arrived, unless that would overfill the page that it is to join.
func (s *Stream) Take(join *eventlog.Page) (events Arrival, ok bool) { return s.buffer.take(join) }

// QueueSetupCheck adds a statement to b. Once b has committed, the function that it
// returns gives [ErrSetupChanged] if the stream may have missed events.
func (s *Stream) QueueSetupCheck(b *pg.Batch) func() error {
	var setup string
	b.Queue(`SELECT `+setupVersion, s.source.publication).Scan(&setup)
	return func() error {
		if setup != s.setup {
			return ErrSetupChanged
		}
		return nil
	}
}

// Close ends the stream and waits until its slot is dropped.
func (s *Stream) Close() {
	s.end(nil)
	s.wg.Wait()
}

func (s *Stream) run() (err error) {
	if s.session, err = s.source.openSession(s.ctx, true); err != nil {
		return err
	}
	defer closeAndWait(s.ctx, s.conn)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer func() { s.end(err) }()

	helpers.Go(func() { s.end(s.watch()) })
	if err := s.start(); err != nil {
		return err
	}
	// From here on the socket is used directly, by one reader and one writer.
	socket := s.conn.Conn()
	context.AfterFunc(s.ctx, func() { _ = socket.Close() })
	helpers.Go(func() { s.end(s.confirm()) })
	helpers.Go(func() {
		if err := s.awaitWriters(); err != nil {
			s.end(err)
		}
	})
	return s.receive()
}

func (s *Stream) start() error {
	// The timeouts rid the server of the slot of a relay that has vanished.
	const settings = `SET lock_timeout = '1min'; SET wal_sender_timeout = '1min'; SET statement_timeout = 0`
	if err := s.conn.Exec(s.ctx, settings).Close(); err != nil {
		return fmt.Errorf("set up the replication connection: %w", err)
	}
	slot, err := pglogrepl.CreateReplicationSlot(s.ctx, s.conn, s.slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{
		Temporary: true, Mode: pglogrepl.LogicalReplication, SnapshotAction: "NOEXPORT_SNAPSHOT",
	})
	if pg.TimedOut(err) {
		return fmt.Errorf("a long transaction keeps the slot from being made: %w", err)
	} else if err != nil {
		return fmt.Errorf("create a replication slot: %w", err)
	}
	from, err := pglogrepl.ParseLSN(slot.ConsistentPoint)
	if err != nil {
		return err
	}
	err = pglogrepl.StartReplication(s.ctx, s.conn, s.slot, from, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{`proto_version '1'`, `binary 'true'`, `publication_names '"` + s.source.publication + `"'`},
	})
	if err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	s.received.Store(uint64(from))
	return nil
}

// awaitWriters makes the stream ready. A commit from just before the slot's start
// is not in the stream, and is not in the table either while it waits for a
// synchronous standby.
func (s *Stream) awaitWriters() error {
	writers := func() (map[string]cursor.Writer, error) {
		return eventlog.RunningWriters(s.ctx, s.source.db, s.source.schema)
	}
	earlier, err := writers()
	for running := earlier; err == nil; running, err = writers() {
		maps.DeleteFunc(earlier, func(name string, w cursor.Writer) bool { return w.XID == 0 || running[name].XID == 0 })
		if len(earlier) == 0 {
			s.ready.Store(true)
			return nil
		}
		pause.For(s.ctx, 50*time.Millisecond)
	}
	return err
}

// receive fills the buffer, and stops reading while it is full.
func (s *Stream) receive() error {
	for {
		msg, err := s.conn.Frontend().Receive()
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			err = s.handle(msg.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server has ended it")
		}
		if err != nil {
			return fmt.Errorf("read the stream: %w", err)
		}
	}
}

func (s *Stream) handle(data []byte) error {
	var reached pglogrepl.LSN
	switch {
	case len(data) == 0:
		return errMalformed
	case data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		reached = keepalive.ServerWALEnd
		if keepalive.ReplyRequested {
			defer s.pinged.Raise()
		}
	case data[0] == pglogrepl.XLogDataByteID:
		xlog, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		if reached, err = s.buffer.put(s.ctx, xlog.WALData); err != nil {
			return err
		}
	}
	if uint64(reached) > s.received.Load() {
		s.received.Store(uint64(reached))
	}
	return nil
}

func (s *Stream) watchEvery() time.Duration { return min(s.source.MaxLag/4, time.Second) }

// confirm lets the server free WAL. It need not wait for the broker, because
// what is unsent is read again from the table and never from the slot. The reply
// that it asks for moves the slot past WAL that holds no events.
func (s *Stream) confirm() error {
	for s.ctx.Err() == nil {
		err := pglogrepl.SendStandbyStatusUpdate(s.ctx, s.conn, pglogrepl.StandbyStatusUpdate{
			WALWritePosition: pglogrepl.LSN(s.received.Load()), ReplyRequested: true,
		})
		if err != nil {
			return fmt.Errorf("confirm the stream: %w", err)
		}
		pause.Until(s.ctx, s.watchEvery(), s.pinged)
	}
	return nil
}

// walPage is the unit in which the server flushes WAL that no commit waits for.
const walPage = 8192

// watch ends a stream that is behind, for whatever reason, or that keeps too much
// WAL. It asks through the pool, so it also notices a connection that has gone dead.
func (s *Stream) watch() error {
	type mark struct {
		lsn uint64
		at  time.Time
	}
	var due []mark // where the WAL has ended, beyond what is received
	for pause.For(s.ctx, s.watchEvery()) {
		var setup string
		var flushed uint64
		var retained int64
		b := s.source.schema.Begin()
		b.Queue(`SELECT `+setupVersion+`, (pg_current_wal_flush_lsn() - '0/0')::bigint,
			coalesce((SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = $2), 0)::bigint`,
			s.source.publication, s.slot).Scan(&setup, &flushed, &retained)
		if err := b.Commit(s.ctx, s.source.db); err != nil {
			return fmt.Errorf("watch the slot: %w", err)
		}
		received := s.received.Load()
		if received == 0 { // the slot is still being made
			received = flushed
		}
		due = append(due, mark{flushed, time.Now()})
		// WAL that ends with a page may end in half a record, which cannot be received.
		for len(due) > 0 && (due[0].lsn <= received || due[0].lsn == flushed && flushed%walPage == 0) {
			due = due[1:]
		}
		switch {
		case setup != s.setup:
			return ErrSetupChanged
		case retained > s.source.MaxRetainedBytes:
			return fmt.Errorf("the slot keeps %d bytes of WAL, over the limit of %d", retained, s.source.MaxRetainedBytes)
		case len(due) > 0 && time.Since(due[0].at) > s.source.MaxLag:
			return fmt.Errorf("the stream is more than %v behind", s.source.MaxLag)
		}
	}
	return nil
}
