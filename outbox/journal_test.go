package outbox_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

const (
	streaming    = "relay is streaming from the WAL"
	stopped      = "relay has stopped streaming"
	notStreaming = "relay could not start streaming and is polling"
)

// journal is a log that tests can wait on.
type journal struct {
	slog.Handler
	mu    sync.Mutex
	lines map[string][]map[string]string
}

func (j *journal) WithAttrs([]slog.Attr) slog.Handler { return j }

func (j *journal) Handle(ctx context.Context, line slog.Record) error {
	attrs := map[string]string{}
	for attr := range line.Attrs {
		attrs[attr.Key] = attr.Value.String()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lines == nil {
		j.lines = map[string][]map[string]string{}
	}
	j.lines[line.Message] = append(j.lines[line.Message], attrs)
	return j.Handler.Handle(ctx, line)
}

func (j *journal) all(message string) []map[string]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lines[message]
}

// logged waits for the nth line with this message, and returns its attributes.
func (r *rig) logged(message string, n int) map[string]string {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return len(r.log.all(message)) >= n }, patience, 2*time.Millisecond, "%d times: %s", n, message)
	return r.log.all(message)[n-1]
}

// statements counts what a pool sends.
type statements struct{ counts sync.Map }

func (s *statements) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	for text, count := range s.counts.Range {
		if strings.Contains(data.SQL, text.(string)) {
			count.(*atomic.Int64).Add(1)
		}
	}
}

func (*statements) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}

func (*statements) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
func (*statements) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}
func (*statements) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// countStatements counts, from now on, the relay's statements that contain text.
func (r *rig) countStatements(text string) func() int64 {
	var count atomic.Int64
	r.Pool.Config().ConnConfig.Tracer.(*statements).counts.Store(r.SQL(text), &count)
	return count.Load
}
