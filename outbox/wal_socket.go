package outbox

import (
	"bufio"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
)

// More than gatherAfter reads within gatherFor are followed by a rest as long.
const (
	gatherAfter = 16
	gatherFor   = time.Millisecond
)

// gatherer lets a busy stream pile up in the socket for a moment. The server
// sends each message alone, and a reader that keeps up has both sides pay for a
// wake-up each time. A quiet stream is never kept waiting.
type gatherer struct {
	io.Reader
	since time.Time
	reads int
}

func gatheringFrontend(r io.Reader, w io.Writer) *pgproto3.Frontend {
	return pgproto3.NewFrontend(bufio.NewReaderSize(&gatherer{Reader: r}, 256<<10), w)
}

func (g *gatherer) Read(p []byte) (int, error) {
	if g.reads++; time.Since(g.since) > gatherFor {
		g.since, g.reads = time.Now(), 1
	} else if g.reads > gatherAfter {
		time.Sleep(gatherFor)
	}
	return g.Reader.Read(p)
}
