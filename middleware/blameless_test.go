package middleware_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestAMessageThatCannotBeClaimedIsNeitherPoisonedNorAcked(t *testing.T) {
	r := pgxRig(t)
	poisoned := &sink{}
	poison, err := stock.PoisonQueue(poisoned, "poison")
	require.NoError(t, err)
	copying := func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) { return next(m.CopyWithContext()) }
	}
	once := r.once()
	r.serve(once, once.Handle(r.effect), poison, copying)
	r.Exec(t, `ALTER TABLE {schema}.processed_events RENAME TO away`)
	require.False(t, r.source.deliver(msg("k", "a")))
	r.Exec(t, `ALTER TABLE {schema}.away RENAME TO processed_events`)
	r.deliver(msg("k", "a"))
	require.Equal(t, []string{"a"}, r.effects())
	require.Zero(t, poisoned.taken.Load())
}

func TestWaitingForTheDatabaseDoesNotUseUpATimeout(t *testing.T) {
	r := pgxRig(t)
	blocker, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	_, err = blocker.Exec(t.Context(), r.SQL(`LOCK {schema}.processed_events`))
	require.NoError(t, err)

	once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.serve(once, once.Handle(r.effectThen(func(ctx context.Context, _ *message.Message) error {
		if _, limited := ctx.Deadline(); !limited {
			return errBroken
		}
		return nil
	})), stock.Timeout(2*time.Second), func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			context.AfterFunc(m.Context(), func() { _ = blocker.Rollback(context.Background()) })
			return next(m)
		}
	})
	r.deliver(msg("k", "a"))
	require.Equal(t, []string{"a"}, r.effects())
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestAnErrorThatIsANilPointerIsAFailureLikeAnyOther(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	r.serve(once, once.HandleBatch(middleware.BatchConfig{}, func(context.Context, outbox.Tx, []*message.Message) error {
		return (*pointerError)(nil)
	}))
	r.deliver(msg("k", "a"))
	require.Contains(t, r.deadLetter().Error, "nil pointer dereference")
}

func TestACommitThatOutlastsATimeoutIsNotTakenForAFailure(t *testing.T) {
	r := pgxRig(t)
	r.Exec(t, `CREATE FUNCTION {schema}.linger() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN PERFORM pg_sleep(1.5); RETURN NULL; EXCEPTION WHEN query_canceled THEN RETURN NULL; END $$`)
	r.Exec(t, `CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused'; END $$`)
	r.Exec(t, `CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON {schema}.effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {schema}.linger()`)
	r.Exec(t, `CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON {schema}.effects INITIALLY DEFERRED
		FOR EACH ROW WHEN (NEW.id = 'refused') EXECUTE FUNCTION {schema}.refuse()`)
	once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.serve(once, once.Handle(r.effect), stock.Timeout(time.Second))
	r.deliver(msg("k", "committed"), msg("other", "refused"))

	letter := r.deadLetter()
	require.Equal(t, "refused", letter.EventID)
	require.Contains(t, letter.Error, "ERROR: refused")
	require.Equal(t, []string{"committed"}, r.effects())
}

func TestAFirstStatementOnACancelledContextIsTheHandlersFailure(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			ctx, cancel := context.WithCancel(ctx)
			cancel() // as an errgroup does in Wait
			return r.effect(ctx, tx, m)
		})
		go r.source.deliver(msg("k", "a"))
		r.until(`EXISTS (SELECT FROM {schema}.inbox)`)
		letter := r.deadLetter()
		require.Equal(t, 3, letter.Attempts)
		require.Contains(t, letter.Error, "context canceled")
	})
}
