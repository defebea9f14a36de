//go:build browser

package browser_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
)

// browser is a tab of a headless Chromium: the one in CHROMIUM, or else the one on PATH.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T, more ...chromedp.ExecAllocatorOption) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // it will not start as root otherwise
	options = append(options, more...)
	if path := os.Getenv("CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 800))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// load takes a step that leads to another page, and waits for that page.
func (b browser) load(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, step)
	require.NoError(b.t, err)
	require.EqualValues(b.t, 200, response.Status)
}

// click follows a link or a button to another page.
func (b browser) click(selector string) {
	b.t.Helper()
	b.load(chromedp.Click(chromedp.CSS(selector)))
}

func (b browser) search(text string) {
	b.t.Helper()
	b.load(chromedp.SendKeys(chromedp.CSS(`input[name=q]`), text+"\r"))
}

func read[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	require.NoError(b.t, err)
	return value
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return read(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).textContent", selector)))
}

func (b browser) await(condition string) {
	b.t.Helper()
	read(b, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(50*time.Millisecond)))
}

func TestBrowserFindsADeadLetterAndRetriesIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("order-7", `{"cents":1200}`, "m1", "m2")
	s.Deliver("order-8", `{"cents":900}`, "m3")
	b := newBrowser(t)

	b.load(chromedp.Navigate(s.entry))
	require.Contains(t, b.text(".findings"), "billing has 2 dead letters")
	b.search("order-7")
	require.Contains(t, b.text("#inbox"), "waits behind #1")
	b.click(`#inbox .why a`)
	require.Equal(t, `cannot charge {"cents":1200}`, b.text("#error"))
	require.Equal(t, "{\n  \"cents\": 1200\n}", b.text("#payload"))

	s.Mend()
	b.click(`#retry`)
	require.Contains(t, b.text("[role=status]"), "Retrying 1 dead letter.")
	b.await(`!!document.querySelector("#handled") && !document.querySelector("#inbox")`)
	s.AwaitHandled("m1", "m2")

	b.click(`nav a[href*=dead-letters]`)
	b.click(`td.lead a`)
	b.click(`#discard`)
	b.click(`#confirm`)
	require.Equal(t, "There are no dead letters.", b.text(".empty"))
	s.AwaitHandled("m1", "m2")
}

func TestBrowserKeepsTheOverviewFreshOrSaysThatItCannot(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry))
	s.Add(outbox.Event{Topic: scene.Orders})
	b.await(`document.querySelector(".tile b").textContent === "1"`)
	s.server.Close()
	b.await(`!document.querySelector("#stale").hidden`)
}

// With SCREENSHOTS set to a directory, this leaves a picture of each page there.
func TestBrowserShowsMarkupAsTextOnEveryPageAndFitsAPhone(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Park(scene.Hostile, "p"+scene.Hostile, "p2")
	s.Deliver(scene.Hostile, scene.Hostile, "m"+scene.Hostile, "m2")
	s.Stick(scene.Markup)
	b := newBrowser(t)

	b.load(chromedp.Navigate(s.entry + "&view=dead-letter&id=1"))
	require.Equal(t, display.Line(scene.Hostile), b.text("#payload"))
	require.Equal(t, "cannot charge "+display.Line(scene.Hostile), b.text("#error"))
	require.Equal(t, "0px", read(b, chromedp.Evaluate[string](`getComputedStyle(document.body).margin`)), "the policy must let the styles in")

	s.GoneHandler("reports", scene.Markup)
	handler := "&consumer=reports&handler=" + url.QueryEscape(scene.Markup)
	hostile := url.QueryEscape(scene.Hostile)
	for _, width := range []int64{1280, 360} {
		b.do(chromedp.EmulateViewport(width, 800))
		for _, view := range []string{
			"", "parked", "parked-event&id=1", "dead-letters", "dead-letter&id=1", "discard-dead-letters&key=" + hostile,
			"stored", "stored-message&id=2&event=m2", "sagas", "saga&name=checkout&id=" + url.QueryEscape(scene.Markup), "search&q=" + hostile,
			"handlers", "handler" + handler, "limit-handler" + handler, "replay-handler" + handler,
		} {
			b.load(chromedp.Navigate(s.url + "?view=" + view))
			require.False(t, read(b, chromedp.Evaluate[bool](`"pwned" in window || !!document.querySelector("main img, main script")`)), view)
			require.False(t, read(b, chromedp.Evaluate[bool](
				`[document.documentElement, ...document.querySelectorAll(".card")].some(e => e.scrollWidth > e.clientWidth)`)), "%s overflows at %d", view, width)
			if dir := os.Getenv("SCREENSHOTS"); dir != "" {
				name, _, _ := strings.Cut(view, "&")
				require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d-%s.png", width, name)), read(b, chromedp.FullScreenshot(100)), 0o644))
			}
		}
	}

	b.run(`document.body.style.fontSize = "28px"`)
	require.True(t, read(b, chromedp.Evaluate[bool](
		`[...document.querySelectorAll(".bar nav a")].every(a => a.getBoundingClientRect().right <= 360)`)), "large text cuts off the navigation")
}
