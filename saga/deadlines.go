package saga

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

// A deadline is a column of its saga's row, so a step that is answered in time costs
// no timer to set or cancel. When one passes, a wake event goes to the reply topic,
// and every transition is left to the one handler.
const (
	watchEvery = 100 * time.Millisecond
	watchRows  = 500
	// wakeRepeatAfter is the least wait before a wake that came to nothing is repeated. The
	// wait then doubles, so that an outage of the broker does not fill the outbox.
	wakeRepeatAfter = time.Minute
)

var watchBackoff = pause.Backoff{Min: watchEvery, Max: 5 * time.Second}

func (o *Orchestrator) watch(ctx context.Context) error {
	for failures := 0; ctx.Err() == nil; {
		more, err := o.wakeDue(ctx)
		switch {
		case err != nil:
			failures++
			if ctx.Err() == nil && failures%30 == 1 {
				o.cfg.Logger.Warn("could not look for sagas' deadlines, and will try again", "error", pg.Explain(err))
			}
			pause.For(ctx, watchBackoff.After(failures))
		case !more:
			failures = 0
			pause.For(ctx, watchEvery)
		}
	}
	return nil
}

func (o *Orchestrator) wakeDue(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, pg.Stalled)
	defer cancel()
	tx, err := o.db.Begin(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return false, err
	}
	defer tx.Close()

	var wakes []outbox.Event
	var seen int
	b := o.schema.Begin()
	b.Queue(`UPDATE {schema}.sagas SET wake_at = CASE WHEN due_at > now() THEN due_at
			ELSE now() + least(greatest(now() - due_at, $3::interval), interval '1 hour') END
		WHERE ctid = ANY(ARRAY(SELECT s.ctid FROM unnest($1::text[]) w, LATERAL (
			SELECT ctid FROM {schema}.sagas WHERE watcher = w AND wake_at <= now()
			ORDER BY wake_at LIMIT $2 FOR UPDATE SKIP LOCKED) s))
		RETURNING name, id, CASE WHEN due_at <= now() THEN due_at END`, o.watches, watchRows, wakeRepeatAfter).Each(func(row pg.Row) error {
		var r ref
		var due *time.Time
		err := row.Scan(&r.name, &r.id, &due)
		seen++
		if due != nil {
			wakes = append(wakes, wakeEvent(o.cfg.ReplyTopic, r, wake{due: *due}))
		}
		return err
	})
	if err := tx.Send(ctx, b.Statements()...); err != nil {
		return false, err
	}
	var adds pg.Deferred
	if err := (outbox.Writer{Schema: string(o.schema)}).Add(ctx, &adds, wakes...); err != nil {
		return false, err
	}
	return seen >= watchRows, tx.Commit(ctx, adds...)
}

// watching is a subscriber that runs chores for as long as it is subscribed, so that
// deadlines and pruning start and stop with the router.
type watching struct {
	message.Subscriber
	chores []func(context.Context) error

	mu      sync.Mutex // orders the start of the chores with the end of open
	open    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newWatching(sub message.Subscriber, chores ...func(context.Context) error) *watching {
	w := &watching{Subscriber: sub, chores: chores}
	w.open, w.stop = context.WithCancel(context.Background())
	return w
}

func (w *watching) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := w.Subscriber.Subscribe(ctx, topic)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil || w.open.Err() != nil {
		return messages, err
	}
	for _, chore := range w.chores {
		w.running.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(w.open, cancel)()
			_ = chore(ctx) // each logs its own failures
		})
	}
	return messages, nil
}

func (w *watching) Close() error {
	w.mu.Lock()
	w.stop()
	w.mu.Unlock()
	w.running.Wait()
	return w.Subscriber.Close()
}

// String is what the router reports as the subscriber's name.
func (w *watching) String() string { return fmt.Sprintf("saga(%T)", w.Subscriber) }
