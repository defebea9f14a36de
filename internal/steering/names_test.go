//go:build !apachekafka

package steering_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
)

var sums = admin.HandlerRef{Consumer: totals.Consumer, Name: "sums"}

// strand leaves the first event stored and the rest of the first round handled, and returns the
// idempotency key that the stored one had.
func (r *rig) strand() string {
	var key atomic.Value
	stop := r.start(setup{unnamed: true, before: func(ctx context.Context, id int) error {
		if id > 0 {
			return nil
		}
		key.Store(millrace.IdempotencyKey(ctx))
		return errDown
	}})
	r.publish(keys)
	r.awaitRows("inbox", 1)
	r.awaitRows("effects", keys-1)
	stop()
	text, _ := key.Load().(string)
	return text
}

func (r *rig) awaitTrouble(checks ...string) {
	r.t.Helper()
	r.eventually(func(c *assert.CollectT) { assert.Equal(c, checks, r.trouble()) })
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.eventually(func(c *assert.CollectT) { assert.Contains(c, r.logged.String(), text) })
}

func TestANewNameInTheSameGroupKeepsOrderClaimsAndKeys(t *testing.T) {
	r := newRig(t)
	key := r.strand()
	r.published = 0 // the first round comes again
	r.publish(2 * keys)
	r.start(setup{name: sums.Name, unnamed: true})
	r.requireEffects(0)
	require.Equal(t, 1, r.count("effects WHERE idempotency_key = '"+key+"'"))
	h := r.until(totals, instances(1))
	require.Equal(t, []string{"sums", "totals"}, []string{h.Name, h.StoredAs})

	// The old name runs beside it, as in a deploy, or as a second handler in the group by mistake.
	r.start(setup{})
	r.publish(2 * keys)
	r.requireEffects(0)
	r.awaitTrouble("handler-shared-group problem")
}

func TestRenameCarriesAHandlerToANewNameAndGroup(t *testing.T) {
	r := newRig(t)
	r.strand()
	require.ErrorIs(t, r.Rename(t.Context(), sums, "other"), admin.ErrNoHandler)
	r.Exec(t, `INSERT INTO {schema}.processed_events (consumer, handler, event_id) VALUES ('reports', 'other', '1')`)
	require.ErrorIs(t, r.Rename(t.Context(), totals, "other"), admin.ErrCannotChange)
	require.NoError(t, r.Rename(t.Context(), totals, sums.Name))
	r.publish(keys)
	r.start(setup{name: sums.Name, group: "-sums"})
	r.requireEffects(0)
	r.awaitLog("handler has a new group")

	// Another handler under the old name would find every event claimed.
	r.start(setup{group: "-another"})
	r.awaitLog("give this handler a name that has not been used")
	handlers, err := r.Handlers(t.Context())
	require.NoError(t, err)
	require.Len(t, handlers, 1)
}

func TestAGoneHandlerAndItsStoredMessagesAreProblemsUntilItIsForgotten(t *testing.T) {
	r := newRig(t)
	r.strand()
	require.Empty(t, r.trouble(), "a restart is no trouble")
	age := func() {
		r.Exec(t, `UPDATE {schema}.handler_instances SET reported_at = reported_at - interval '2 minutes'`)
		r.Exec(t, `UPDATE {schema}.handlers SET started_at = started_at - interval '2 minutes'`)
	}
	age()
	require.Equal(t, []string{"handler-gone problem"}, r.trouble())
	require.False(t, admin.Healthy(r.Doctor(t.Context(), admin.DoctorConfig{})))
	require.ErrorContains(t, r.Forget(t.Context(), totals), "has stored messages")

	stop := r.start(setup{})
	r.requireEffects(0)
	r.until(totals, instances(1))
	require.ErrorContains(t, r.Forget(t.Context(), totals), "is running")
	stop()
	age()
	require.NoError(t, r.Forget(t.Context(), totals))
	require.Empty(t, r.trouble())
	require.Zero(t, r.count("handler_instances"))
}

func TestStoredMessagesThatNoHandlerOwnsAreAProblem(t *testing.T) {
	r := newRig(t)
	r.strand()
	// An earlier version put no handler on record.
	r.Exec(t, `DELETE FROM {schema}.handlers`)
	r.Exec(t, `UPDATE {schema}.inbox_lanes SET due_at = now() - interval '2 minutes'`)
	r.Exec(t, `UPDATE {schema}.inbox SET due_at = now() - interval '2 minutes'`)
	require.Empty(t, r.trouble(), "that version may still be running")
	r.start(setup{name: sums.Name})
	r.awaitTrouble("unowned problem")
}

func TestTwoHandlersOfATopicInOneGroupAreRefused(t *testing.T) {
	r := newRig(t)
	once := r.consumer(r.Pool)
	first, second := once.Subscriber(r.subscriber(setup{})), once.Subscriber(r.subscriber(setup{}))
	defer first.Close()
	defer second.Close()
	_, err := first.Subscribe(t.Context(), r.topic)
	require.NoError(t, err)
	_, err = second.Subscribe(t.Context(), r.topic)
	require.ErrorContains(t, err, "give each a group of its own")
	require.NoError(t, first.Close())
	_, err = second.Subscribe(t.Context(), r.topic)
	require.NoError(t, err)
}

func TestAHandlerThatIsNotWrappedIsAProblem(t *testing.T) {
	r := newRig(t)
	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler(totals.Name, r.topic, r.consumer(r.Pool).SubscriberFor(totals.Name, broker), func(*message.Message) error { return nil })
	})
	require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
	r.awaitLog("wrap the handler with once.Handle")
	r.awaitTrouble("handler-unwrapped problem")
}

func TestHandlersOutsideARouterAreToldToTakeNames(t *testing.T) {
	r := newRig(t)
	once, event := r.consumer(r.Pool), r.events(1, time.Now())[0]
	var ran []string
	bill := func(context.Context, pgx.Tx, *message.Message) error { ran = append(ran, "bill"); return nil }
	ship := func(context.Context, pgx.Tx, *message.Message) error { ran = append(ran, "ship"); return nil }
	for range 2 {
		require.NoError(t, once.Handle(bill)(event))
		require.NoError(t, once.Handle(ship, middleware.Named("ship"))(event))
	}
	require.Equal(t, []string{"bill", "ship"}, ran)
	require.NotContains(t, r.logged.String(), "middleware.Named")
	require.NoError(t, once.Handle(ship)(event))
	require.Contains(t, r.logged.String(), "middleware.Named")
}
