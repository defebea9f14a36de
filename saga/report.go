package saga

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox"
)

// reportTimeout bounds what a report can add to a shutdown.
const reportTimeout = 2 * time.Second

var errStillRunning = errors.New("the handler is still running at its time limit")

// delivery is what a command's runs leave for the time after them. A run that is past its
// time limit may still be writing it.
type delivery struct {
	mu sync.Mutex
	// failure is that of the last run, and errStillRunning until that has returned.
	failure error
	lease   *lease
}

type deliveryKey struct{}

func deliveryIn(ctx context.Context) *delivery {
	d, _ := ctx.Value(deliveryKey{}).(*delivery)
	return d
}

func (d *delivery) beginRun() { d.endRun(errStillRunning) }

func (d *delivery) endRun(failure error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = failure
}

func (d *delivery) setLease(l lease) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lease = &l
}

func (d *delivery) heldLease() *lease {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lease
}

// reporting wraps a command's handler. Once a run has failed and been rolled back, it gives
// up the lease and tells the saga why. Neither has to succeed: a lease lapses, and the next
// attempt reports again.
func (p *Participant) reporting(handle message.NoPublishHandlerFunc) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		ctx, d := msg.Context(), new(delivery)
		msg.SetContext(context.WithValue(ctx, deliveryKey{}, d))
		err := handle(msg)

		d.mu.Lock()
		failure, l := d.failure, d.lease
		d.mu.Unlock()
		if failure == nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
		defer cancel()
		if err := p.report(ctx, msg, failure, l); err != nil {
			p.log.Warn("could not tell a saga that its command has failed", "event_id", msg.UUID, "error", err)
		}
		return err
	}
}

func (p *Participant) report(ctx context.Context, msg *message.Message, failure error, l *lease) error {
	c, malformed := parseCommand(msg)
	if malformed != nil {
		return nil //nolint:nilerr // there is no saga to tell
	}
	b := p.schema.Begin()
	if l != nil && !errors.Is(failure, errStillRunning) {
		l.release(b)
	}
	// A shutdown or a rebalance says nothing about the command.
	if !errors.Is(failure, context.Canceled) {
		reason := failure.Error()
		if strings.HasPrefix(reason, panicPrefix) {
			reason, _, _ = strings.Cut(reason, "\n")
		}
		e := c.replyEvent(answer{Verdict: expired, Retrying: true, Reason: reason})
		e.CorrelationID, e.Headers[millrace.MetaCausationID] = msg.Metadata[millrace.MetaCorrelationID], msg.UUID
		telemetry.OriginIn(msg.Metadata).Stamp(e.Headers)
		var adds pg.Deferred
		if err := (outbox.Writer{Schema: string(p.schema)}).Add(ctx, &adds, e); err != nil {
			return err
		}
		for _, add := range adds {
			b.Queue(add.SQL, add.Args...)
		}
	}
	return b.Commit(ctx, p.db)
}
