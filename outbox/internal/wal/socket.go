package wal

import (
	"bufio"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// After more than burstReads reads within burstWindow, the reader sleeps for that long.
const (
	burstReads  = 16
	burstWindow = time.Millisecond
)

// burstReader lets a busy stream pile up in the socket for a moment. The server
// sends each message alone, and a reader that keeps up has both sides pay for a
// wake-up each time. A quiet stream is never kept waiting.
type burstReader struct {
	io.Reader
	since time.Time
	reads int
}

func burstFrontend(r io.Reader, w io.Writer) *pgproto3.Frontend {
	return pgproto3.NewFrontend(bufio.NewReaderSize(&burstReader{Reader: r}, 256<<10), w)
}

func (g *burstReader) Read(p []byte) (int, error) {
	g.reads++
	if time.Since(g.since) > burstWindow {
		g.since, g.reads = time.Now(), 1
	} else if g.reads > burstReads {
		time.Sleep(burstWindow)
	}
	return g.Reader.Read(p)
}
