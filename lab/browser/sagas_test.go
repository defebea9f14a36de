//go:build browser

package browser_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/chromedp/chromedp"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
)

const orderID = "0194a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b"

// startCheckout starts a saga that reserves and then charges. The charge has no undo, and the
// reservation's undo always fails.
func (s *site) startCheckout(t *testing.T, onCharge func(context.Context) error) {
	t.Helper()
	command := func(name string) saga.Command[string, saga.None] {
		return saga.Command[string, saga.None]{Name: name, Topic: "commands"}
	}
	reserve, release, charge := command("reserve.v1"), command("release.v1"), command("charge.v1")
	item := func(item string) string { return item }
	checkout := saga.Definition[string]{Name: "checkout", Version: 1, Steps: []saga.Step[string]{
		{Name: "reserve", Do: saga.Send(reserve, item), Undo: saga.Send(release, item), UndoTimeout: time.Second, Attempts: 1},
		{Name: "charge", Do: saga.Send(charge, item)},
	}}

	broker := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	svc, err := service.New(t.Context(), service.Config{
		Name: "shop", Pool: s.Pool, Schema: s.Schema, Logger: testenv.Logger(t), MetricsListen: service.Off, IgnoreSignals: true,
		Publisher:  broker,
		Subscriber: func(string, string, kafka.SubscriberConfig) (message.Subscriber, error) { return broker, nil },
	})
	require.NoError(t, err)
	sagas, err := svc.Orchestrator(saga.OrchestratorConfig{ReplyTopic: "replies"}, checkout)
	require.NoError(t, err)
	svc.Participant(saga.ParticipantConfig{Inbox: inbox.Policy{MinBackoff: time.Minute}},
		saga.Handle(reserve, func(context.Context, pgx.Tx, string) error { return nil }),
		saga.Handle(charge, func(ctx context.Context, _ pgx.Tx, _ string) error { return onCharge(ctx) }),
		saga.HandleUndo(release, func(context.Context, pgx.Tx, string, saga.PastAction) error {
			return errors.New("the warehouse is closed")
		}))
	require.NoError(t, svc.InTx(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
		_, err := checkout.Start(ctx, sagas, tx, orderID, "tea")
		return err
	}))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, svc.Run(t.Context())) })
	t.Cleanup(running.Wait)
}

func TestBrowserShowsWhyAnUndoFailsAndFindsEveryCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.startCheckout(t, func(context.Context) error { return saga.Reject("declined") })
	s.AwaitSaga(orderID, saga.Stuck)
	s.Await(1, `SELECT count(*) FROM {schema}.inbox WHERE attempts > 0`)
	b := newBrowser(t)

	b.load(chromedp.Navigate(s.entry))
	b.click(`.findings a[href*=sagas]`)
	b.click(`td.lead a`)
	b.await(`document.querySelector(".failure").textContent.includes("the warehouse is closed")`)

	b.click(`.bar nav a`)
	b.click(`a[href*="view=stored"]`)
	b.click(`a[href*="view=stored-message"]`)
	require.Contains(t, b.text("#error"), "the warehouse is closed")

	b.search(strings.ToUpper(orderID) + " ")
	for _, fact := range []string{"reserve.v1", "charge.v1", "release.v1", "handled shop", "retrying shop"} {
		require.Contains(t, b.text("#outbox"), fact)
	}
	require.Contains(t, b.text("#inbox"), "the warehouse is closed")
	require.Contains(t, b.text("#sagas"), orderID)
}

func TestBrowserWarnsThatAnAbortedSagaMayCompleteAndSaysWhenItDid(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	charging, finish := context.WithCancel(t.Context())
	defer finish()
	s.startCheckout(t, func(context.Context) error {
		<-charging.Done()
		return nil
	})
	s.Await(2, `SELECT count(*) FROM {schema}.saga_steps`)
	question := s.entry + "&view=abort-saga&name=checkout&id=" + orderID
	b, late := newBrowser(t), newBrowser(t)
	late.load(chromedp.Navigate(question))

	b.load(chromedp.Navigate(question))
	require.Contains(t, b.text("main"), "may still")
	b.click(`#confirm`)
	require.Contains(t, b.text("[role=status]"), "may still")
	finish()
	s.AwaitSaga(orderID, saga.Completed)
	b.refreshNow()
	b.await(`document.querySelector("[role=status]").textContent.includes("The abort came too late")`)

	late.click(`#confirm`)
	require.Contains(t, late.text("[role=status]"), "Nothing was changed")
}

func TestBrowserDatesASagaByItsLatestEntryAndResumesItOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Stick("order-7")
	s.Exec(t, `UPDATE {schema}.sagas SET status_at = '2001-02-03'`)
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry + "&view=saga&name=checkout&id=order-7"))
	require.NotContains(t, b.text("dl"), "2001-02-0")

	s.Mend()
	b.load(chromedp.DoubleClick(chromedp.CSS(`#resume`)))
	require.Contains(t, b.text("[role=status]"), "Resumed.")
	s.AwaitSaga("order-7", saga.Completed)
}
