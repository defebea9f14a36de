package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// childLog takes a child's standard error. It keeps the lines of its JSON log, and
// passes on all but those of level INFO.
type childLog struct {
	others io.Writer

	mu      sync.Mutex
	partial []byte
	lines   []logLine
}

type logLine struct {
	Level, Msg string
	Events     int
}

func (l *childLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.partial = append(l.partial, p...)
	for {
		text, rest, whole := bytes.Cut(l.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		var line logLine
		if json.Unmarshal(text, &line) != nil || line.Level != "INFO" {
			fmt.Fprintf(l.others, "%s\n", text)
		}
		l.partial, l.lines = rest, append(l.lines, line)
	}
}

func (l *childLog) find(msg string) (found []logLine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if line.Msg == msg {
			found = append(found, line)
		}
	}
	return found
}

func (l *childLog) await(ctx context.Context, msg string) error {
	if err := await(ctx, 1, func() (int, error) { return len(l.find(msg)), nil }); err != nil {
		return fmt.Errorf("wait for %q: %w", msg, err)
	}
	return nil
}
