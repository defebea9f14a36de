//go:build browser

package browser_test

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
)

func (b browser) run(script string) {
	b.t.Helper()
	read(b, chromedp.Evaluate[bool](script+"; true"))
}

// refreshNow does what coming back to the tab does, which spares a test the wait for the timer.
func (b browser) refreshNow() {
	b.t.Helper()
	b.run(`document.dispatchEvent(new Event("visibilitychange"))`)
}

func TestBrowserRefreshesAListOrSaysThatItIsPaused(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "bad", "m1")
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry + "&view=dead-letters"))

	b.run(`document.querySelector("td.lead a").focus()`) // as a Ctrl-click leaves it
	s.Deliver("b", "bad", "m2")
	b.await(`document.querySelector(".position").textContent === "1–2 of 2" && document.activeElement.textContent === "#1"`)

	b.run(`getSelection().selectAllChildren(document.querySelector("h1"))`)
	s.Deliver("c", "bad", "m3")
	b.refreshNow()
	b.await(`!document.querySelector("#paused").hidden`)
	require.Equal(t, "Dead letters", read(b, chromedp.Evaluate[string](`String(getSelection()).trim()`)))
	b.run(`getSelection().removeAllRanges()`)
	b.refreshNow()
	b.await(`document.querySelector("#paused").hidden && document.querySelector(".position").textContent === "1–3 of 3"`)
}

func TestBrowserWarnsOfABacklogUnderALeadingRelay(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.BeforeSend = func(context.Context, outbox.Record) { <-t.Context().Done() } // the broker does not answer
	s.Relay()
	b := newBrowser(t)
	b.load(chromedp.Navigate(s.entry))
	require.Contains(t, b.text("main"), "Nothing is stuck")

	s.Add(outbox.Event{Topic: scene.Orders})
	s.Exec(t, `UPDATE {schema}.outbox SET created_at = now() - interval '90 seconds'`)
	b.refreshNow()
	b.await(`!document.querySelector("main").textContent.includes("Nothing is stuck")`)
	require.Contains(t, b.text(".findings"), "pending")
}

func TestBrowserRecoversFromAnErrorPage(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Exec(t, `ALTER TABLE {schema}.outbox_delayed RENAME TO away`)
	b := newBrowser(t)
	response, err := chromedp.RunResponse(b.ctx, chromedp.Navigate(s.entry))
	require.NoError(t, err)
	require.EqualValues(t, http.StatusInternalServerError, response.Status)
	s.Exec(t, `ALTER TABLE {schema}.away RENAME TO outbox_delayed`)
	b.await(`document.querySelector("h1").textContent === "Overview" && document.title.startsWith("Overview")`)
}

func TestBrowserRepairsOnceBehindATLSProxyDespiteADoubleClick(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{
		Auth: func(next http.Handler) http.Handler { return next }, // the proxy signs people in
		User: func(r *http.Request) string { return r.Header.Get("X-Forwarded-User") },
	})
	s.Deliver("order-7", "bad", "m1")
	backend, err := url.Parse(s.server.URL)
	require.NoError(t, err)
	proxy := httptest.NewTLSServer(http.StripPrefix("/tools", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(backend)
		r.SetXForwarded()
		r.Out.Header.Set("X-Forwarded-User", "ann")
	}}))
	t.Cleanup(proxy.Close)
	b := newBrowser(t, trust(proxy.Certificate()))

	b.load(chromedp.Navigate(proxy.URL + "/tools/ops/millrace?view=discard-dead-letters&id=1"))
	require.Contains(t, b.text(".subject"), "order-7")
	b.load(chromedp.DoubleClick(chromedp.CSS(`#confirm`)))
	require.Contains(t, b.text("[role=status]"), "Discarded 1 dead letter.")
	b.search("m1")
	require.Contains(t, b.text("#discarded"), "ann")
	require.Equal(t, "https:/tools/ops/millrace", read(b, chromedp.Evaluate[string](`location.protocol + location.pathname`)))
}

// trust has the browser accept one certificate.
func trust(certificate *x509.Certificate) chromedp.ExecAllocatorOption {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(sum[:]))
}
