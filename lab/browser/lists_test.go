//go:build browser

package browser_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
)

func TestBrowserKeepsAListsFilterAndLeadsToTheRowsThatRemain(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	for i := range 51 {
		s.Deliver(fmt.Sprint("k", i), "bad", fmt.Sprint("m", i))
	}
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry + "&view=dead-letters&consumer=billing&after=damaged"))
	b.click(`a[rel=next]`)
	b.click(`a[rel=prev]`)
	require.Equal(t, "1–50 of 51", b.text(".position"))
	b.click(`a[rel=next]`)
	require.Equal(t, "51–51 of 51", b.text(".position"))

	b.click(`td.lead a`)
	b.click(`#discard`)
	for _, fact := range []string{"k50", scene.Orders, "cannot charge bad"} {
		require.Contains(t, b.text(".subject"), fact)
	}
	b.click(`#confirm`)
	require.Equal(t, "1–50 of 50", b.text(".position"))
	require.Equal(t, "billing", read(b, chromedp.Evaluate[string](`document.querySelector("[name=consumer]").value`)))

	b.load(chromedp.SendKeys(chromedp.CSS(`input[name=key]`), "k7 \r"))
	require.Equal(t, "1–1 of 1", b.text(".position"))
}

func TestBrowserRetriesOnceAndExplainsTheWayBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("order-7", "bad", "m1")
	s.Mend()
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry + "&view=dead-letter&id=1"))
	b.load(chromedp.DoubleClick(chromedp.CSS(`#retry`)))
	require.Contains(t, b.text("[role=status]"), "Retrying 1 dead letter.")
	s.AwaitHandled("m1")

	// A page that comes back from the browser's cache fires no event for a load.
	b.run(`history.back()`)
	require.Eventually(t, func() bool {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.querySelector("main").innerText`))
		return err == nil && strings.Contains(text, "retried or discarded")
	}, 30*time.Second, 50*time.Millisecond)
}

func TestBrowserFollowsAnOrderAcrossSchemas(t *testing.T) {
	t.Parallel()
	bank := scene.New(t)
	s := newSite(t, dashboard.Config{Others: map[string]*admin.Admin{"bank": bank.Admin}})
	s.Add(outbox.Event{ID: "e1", Topic: scene.Orders, Key: "order-7"})
	bank.Deliver("order-7", "declined", "e1")
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry))
	b.search("order-7")
	require.Contains(t, b.text("#outbox"), "dead letter billing")
	b.click(`#inbox .why a`)
	bank.Mend()
	b.click(`#retry`)
	bank.AwaitHandled("e1")
}
