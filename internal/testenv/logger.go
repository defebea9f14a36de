package testenv

import (
	"io"
	"log/slog"
	"sync"
	"testing"
)

// Logger writes every level to the test's output. What is logged after the
// test has ended is dropped, where the testing package would panic.
func Logger(t testing.TB) *slog.Logger {
	out := &testOutput{w: t.Output()}
	t.Cleanup(func() {
		out.mu.Lock()
		defer out.mu.Unlock()
		out.w = io.Discard
	})
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

type testOutput struct {
	mu sync.Mutex
	w  io.Writer
}

func (o *testOutput) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.w.Write(line)
}
