package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

var (
	// ErrNoHandler is wrapped by the error for a handler that is not on record.
	ErrNoHandler = errors.New("no such handler is on record")
	// ErrCannotChange is wrapped by the error for a change to a handler that cannot be made safely, or at all.
	ErrCannotChange = errors.New("nothing was changed")
)

// The bounds of [Admin.SetRateLimit], in messages a second, and of [Admin.SetConcurrencyLimit].
const (
	minRate        = 0.001
	maxRate        = 1e6
	maxConcurrency = 1_000_000
)

// ReplayEffects says what a replay does, for a person who is asked whether to go ahead.
const ReplayEffects = "Each event takes effect once more, in order, on top of what the handler has already written. " +
	"Events that the handler adds are added again, with new ids, so their consumers handle them again. " +
	"Its idempotency keys stay the same, so another service drops a repeated call only if it still remembers the key. " +
	"Dead letters and discarded messages that are still in the topic are tried again."

func (r HandlerRef) notFound() error {
	return fmt.Errorf("admin: %w: %q of consumer %q. `millrace consumers` lists them. A handler is on record once it has run with "+
		"once.Subscriber, so one under DisableInbox, on inbox.Subscriber or outside a router cannot be seen or steered", ErrNoHandler, r.Name, r.Consumer)
}

func refused(format string, args ...any) error {
	return fmt.Errorf("admin: %s; %w", fmt.Sprintf(format, args...), ErrCannotChange)
}

// commit makes a change that a failover must not take back.
func (a *Admin) commit(ctx context.Context, add func(*pg.Batch)) error {
	b := a.schema.Begin()
	add(b)
	if err := b.CommitConfirmed(ctx, a.db, func() bool { return true }); err != nil {
		return fmt.Errorf("admin: change the handler: %w", err)
	}
	return nil
}

func steer[V any](ctx context.Context, a *Admin, ref HandlerRef, set func(*pg.Batch, store.Ref, V, *int64), value V) error {
	var changed int64
	err := a.commit(ctx, func(b *pg.Batch) { set(b, store.Ref(ref), value, &changed) })
	if err == nil && changed == 0 {
		return ref.notFound()
	}
	return err
}

// Pause has every instance start no more of the handler's messages, within 2 seconds and until
// [Admin.Resume]. Those that are running finish, which [Admin.Await] waits for.
func (a *Admin) Pause(ctx context.Context, ref HandlerRef) error {
	return steer(ctx, a, ref, store.SetPaused, true)
}

// Resume ends a pause.
func (a *Admin) Resume(ctx context.Context, ref HandlerRef) error {
	return steer(ctx, a, ref, store.SetPaused, false)
}

// SetRateLimit limits how many messages a second the handler starts on all its instances together,
// further attempts included. Zero lifts the limit.
func (a *Admin) SetRateLimit(ctx context.Context, ref HandlerRef, perSecond float64) error {
	inRange := perSecond >= minRate && perSecond <= maxRate // false for NaN
	if perSecond != 0 && !inRange {
		return refused("a rate is from %v to %s messages a second, or 0 for no limit", minRate, display.Number(int(maxRate)))
	}
	return steer(ctx, a, ref, store.SetRate, perSecond)
}

// SetConcurrencyLimit limits how many messages or batches the handler runs at once on each
// instance. Zero lifts the limit.
func (a *Admin) SetConcurrencyLimit(ctx context.Context, ref HandlerRef, n int) error {
	if n < 0 || n > maxConcurrency {
		return refused("a concurrency is from 1 to %s, or 0 for no limit", display.Number(maxConcurrency))
	}
	return steer(ctx, a, ref, store.SetConcurrency, n)
}

// CheckReplay returns the error that [Admin.Replay] would, and changes nothing.
func (a *Admin) CheckReplay(ctx context.Context, ref HandlerRef, since time.Time) error {
	_, err := a.replayable(ctx, ref, since)
	return err
}

// Replay has the handler's events from a time on take effect once more, or all that its topic
// has for the zero time. See [ReplayEffects]. The handler's instances carry it out, whenever
// they run, and a paused handler stays paused. [Admin.Await] waits until it is prepared.
func (a *Admin) Replay(ctx context.Context, ref HandlerRef, since time.Time) error {
	h, err := a.replayable(ctx, ref, since)
	if err != nil {
		return err
	}
	var from *time.Time
	if !since.IsZero() {
		from = new(since.UTC().Truncate(time.Microsecond))
	}
	var changed int64
	err = a.commit(ctx, func(b *pg.Batch) { store.StartReplay(b, h.record, from, &changed) })
	if err == nil && changed == 0 {
		return errReplayUnderWay
	}
	return err
}

var errReplayUnderWay = refused("a replay that goes further back is under way; let it finish, or go back at least as far")

func (a *Admin) replayable(ctx context.Context, ref HandlerRef, since time.Time) (Handler, error) {
	handlers, now, err := a.findHandlers(ctx, ref)
	if err != nil {
		return Handler{}, err
	}
	h := handlers[0]
	switch {
	case len(handlers) > 1:
		return h, refused("the handler is on record for topics %q and %q, which share its claims; `millrace consumers forget` drops those that it has left", h.Topic, handlers[1].Topic)
	case !h.record.Replayable:
		return h, refused("only a handler on kafka.Subscriber can be replayed; one on wmkafka can change to that, and keep its group")
	case h.StoredAs == "":
		return h, refused("the handler has had no message since it was put on record, so its name is not known; give it once.SubscriberFor(name, sub)")
	case strings.HasPrefix(h.StoredAs, "saga:"):
		return h, refused("a saga's commands and replies cannot be replayed, since a saga takes each step once")
	case since.IsZero():
		return h, nil
	case since.After(now) || since.Year() <= 1970:
		return h, refused("a replay's time must be after 1970, and not after the database's, %s", display.Time(now))
	case h.Replay != nil && h.Replay.Since.Before(since.Truncate(time.Microsecond)):
		return h, errReplayUnderWay
	}
	var pruned time.Time
	b := a.schema.Snapshot()
	store.PrunedThrough(b, h.record, &pruned)
	if err := b.Commit(ctx, a.db); err != nil {
		return h, fmt.Errorf("admin: read the handler's pruned claims: %w", err)
	}
	if earliest := pruned.Add(store.ClockSkew); !since.After(earliest) {
		return h, refused("the handler's older claims have been pruned; replay from the start, or from after %s", display.Time(earliest.Add(time.Second)))
	}
	return h, nil
}

// Await waits until a pause or a replay of the handler is in effect on every instance.
// After a pause, no live instance is running it. After a replay, no work from before it can
// commit, even on an instance that is cut off. That needs a live instance, so give ctx a deadline.
func (a *Admin) Await(ctx context.Context, ref HandlerRef) error {
	for {
		handlers, _, err := a.findHandlers(ctx, ref)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(handlers, Handler.changing) {
			return nil
		}
		if !pause.For(ctx, 100*time.Millisecond) {
			return fmt.Errorf("admin: the handler is still %s: %w", handlers[0].State, context.Cause(ctx))
		}
	}
}

// changing reports whether a pause or a replay has yet to take hold. See [Admin.Await].
func (h Handler) changing() bool {
	return h.State == HandlerPausing || h.Replay != nil && h.Replay.Preparing
}

// Rename gives a handler a new name, under which it keeps its claims, stored messages, limits
// and idempotency keys. Call it before the new name first runs. Instances may run under either
// name meanwhile. A handler that keeps its topic and its Kafka group needs no call.
func (a *Admin) Rename(ctx context.Context, ref HandlerRef, name string) error {
	if strings.TrimSpace(name) == "" {
		return refused("the new name is empty")
	}
	var known, taken bool
	err := a.commit(ctx, func(b *pg.Batch) { store.Rename(b, store.Ref(ref), name, &known, &taken) })
	switch {
	case err != nil:
		return err
	case !known:
		return ref.notFound()
	case taken:
		return refused("a handler has already run as %q, and has claims of its own; choose a name that has not been used", name)
	}
	return nil
}

// Forget takes a retired handler off the record, with its pause and limits, on each topic where
// it has no live instance. Its claims stay until they expire.
func (a *Admin) Forget(ctx context.Context, ref HandlerRef) error {
	handlers, _, err := a.findHandlers(ctx, ref)
	if err != nil {
		return err
	}
	retired := slices.DeleteFunc(handlers, func(h Handler) bool { return len(h.Instances) > 0 })
	if len(retired) == 0 {
		return refused("the handler is running; stop it first")
	}
	for _, h := range retired {
		var changed int64
		if err := a.commit(ctx, func(b *pg.Batch) { store.Forget(b, h.record, &changed) }); err != nil {
			return err
		}
		if changed == 0 {
			return refused("the handler has stored messages of topic %q; run it until they are handled, and retry or discard its dead letters", h.Topic)
		}
	}
	return nil
}
