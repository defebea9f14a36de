package dashboard_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/saga"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// site is a dashboard mounted under a prefix that is stripped.
type site struct {
	*scene.Scene
	t      *testing.T
	pages  *dashboard.Dashboard
	server *httptest.Server
	url    string
}

func newSite(t *testing.T, cfg dashboard.Config) *site {
	t.Helper()
	s := &site{Scene: scene.New(t), t: t}
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	var err error
	s.pages, err = dashboard.New(s.Admin, cfg)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/ops/millrace", http.StripPrefix("/ops/millrace", s.pages))
	s.server = httptest.NewServer(mux)
	t.Cleanup(s.server.Close)
	s.url = s.server.URL + "/ops/millrace"
	s.server.Client().Jar, err = cookiejar.New(nil)
	require.NoError(t, err)
	s.get(s.pages.URL(""))
	return s
}

// do follows redirects, and returns the page. The headers are names and values in turn.
func (s *site) do(method, query string, status int, headers ...string) string {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+query, nil)
	require.NoError(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.server.Client().Do(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	require.Equal(s.t, status, resp.StatusCode, "%s %s: %s", method, query, body)
	if status == http.StatusOK {
		require.Contains(s.t, resp.Header.Get("Content-Security-Policy"), "default-src 'none'")
	}
	return string(body)
}

func (s *site) get(query string) string {
	s.t.Helper()
	return s.do(http.MethodGet, query, http.StatusOK)
}

func attributes(page, pattern string) (values []string) {
	for _, match := range regexp.MustCompile(pattern+`="([^"]*)"`).FindAllStringSubmatch(page, -1) {
		values = append(values, html.UnescapeString(match[1]))
	}
	return values
}

// asAnotherPerson returns a form's address as another showing of its page would have it.
func asAnotherPerson(action string) string {
	return strings.Replace(action, "once=", "once="+rand.Text(), 1)
}

// submit sends a page's one POST form. Each call is another person's.
func (s *site) submit(page string) string {
	s.t.Helper()
	actions := attributes(page, `method="post" action`)
	require.Len(s.t, actions, 1)
	return s.do(http.MethodPost, asAnotherPerson(actions[0]), http.StatusOK, "Sec-Fetch-Site", "same-origin")
}

// crawl follows every link from the overview, and returns the pages by address.
func (s *site) crawl() map[string]string {
	s.t.Helper()
	pages := map[string]string{}
	for next := []string{"?"}; len(next) > 0; next = next[1:] {
		if _, seen := pages[next[0]]; !seen {
			require.True(s.t, strings.HasPrefix(next[0], "?"), "%s would leave the prefix", next[0])
			pages[next[0]] = s.get(next[0])
			next = append(next, attributes(pages[next[0]], ` (?:href|src)`)...)
		}
	}
	return pages
}

func (s *site) makeHostileTrouble() {
	s.Park(scene.Hostile, "p"+scene.Hostile, "p2")
	s.Deliver(scene.Hostile, scene.Hostile, "m"+scene.Hostile, "m2")
	s.Stick(scene.Markup)
}

func TestEveryLinkWorksChangesNothingAndKeepsTextAsText(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.makeHostileTrouble()
	views := map[string]bool{}
	for address, page := range s.crawl() {
		query, err := url.ParseQuery(address[1:])
		require.NoError(t, err)
		views[query.Get("view")] = true
		require.NotContains(t, page, "<img src=x", address)
		require.NotContains(t, page, "<script>", address)
		require.NotContains(t, regexp.MustCompile(`<input[^>]*>`).ReplaceAllString(page, ""), "\u202e", address)
	}
	require.Len(t, views, 18, "every view that takes a GET is linked to: %v", views)
	require.EqualValues(t, 4, s.Int(t, `SELECT (SELECT count(*) FROM {schema}.inbox) + (SELECT count(*) FROM {schema}.outbox_parked)`))
}

func TestRepairsTakeEffect(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Park("a", "a1", "a2")
	s.Park("b", "b1")
	s.Deliver("a", "bad", "m1", "m2")
	s.Stick("forward")
	s.Stick("back")

	require.Regexp(t, `Aborted\.|abort has been asked for`, s.submit(s.get("?view=abort-saga&name=checkout&id=back")))
	s.AwaitSaga("back", saga.Compensated)
	s.Mend()
	require.Contains(t, s.submit(s.get("?view=saga&name=checkout&id=forward")), "Resumed.")
	s.AwaitSaga("forward", saga.Completed)
	for _, ended := range []string{"forward", "back"} {
		require.Contains(t, s.do(http.MethodPost, "?view=abort-saga&name=checkout&id="+ended, http.StatusOK), "Nothing was changed")
		require.Contains(t, s.get("?view=abort-saga&name=checkout&id="+ended), "cannot be aborted")
	}
	// This is the page of someone whose abort was accepted while the last step was under way.
	require.Contains(t, s.get("?view=saga&name=checkout&id=forward&done=abort-saga&n=1"), "The abort came too late")

	require.Contains(t, s.submit(s.get("?view=discard-parked&id=1")), "Discarded 1 parked event.")
	s.AwaitSent("a2")
	require.Contains(t, s.get("?view=parked&key=b"), `href="?key=b&amp;view=retry-parked">Retry matching`)
	require.Contains(t, s.get("?view=dead-letters"), `href="?view=discard-dead-letters">Discard all`)
	require.Contains(t, s.submit(s.get("?view=retry-parked&key=b")), "Retrying 1 parked event.")
	s.AwaitSent("a2", "b1")

	confirm := s.get("?view=discard-dead-letters&consumer=billing")
	require.Contains(t, s.submit(confirm), "Discarded 1 dead letter.")
	s.AwaitHandled("m2")
	require.Contains(t, s.submit(confirm), "Nothing was changed")
}

func TestATimelineShowsParallelStepsSignalsAndTimers(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Fork("7")
	page := s.get("?view=saga&name=trip&id=7")
	for step, state := range map[string]string{"wait": "started", "approve": "awaiting", "rest": "sleeping"} {
		require.Contains(t, page, `busy"><b>`+step+"</b><span>"+state)
	}
	require.Contains(t, page, "Takes signals</dt><dd><div>approved")
}

func TestADiscardTakesOnlyWhatWasCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "bad", "seen")
	confirm := s.get("?view=discard-dead-letters")
	require.Contains(t, confirm, "Discard 1 dead letter?")
	s.Deliver("b", "bad", "unseen")
	for _, widened := range []string{"", "&id=", "&id=0", "&id=x", "&before=1&key=%zz", "&before=1&key=a;b"} {
		s.do(http.MethodPost, "?view=discard-dead-letters"+widened, http.StatusBadRequest)
	}
	s.submit(confirm)
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.inbox WHERE event_id = 'unseen'`))
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.inbox`))
}

func TestADiscardLeavesEventsWhoseErrorCameToMatch(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Park("a", "a1")
	s.Park("b", "b1")
	confirm := s.get("?view=discard-parked&error=for+a1")
	require.Contains(t, confirm, "Discard 1 parked event?")
	s.Exec(t, `UPDATE {schema}.outbox_parked SET error = 'no topic for a1'`)

	again := s.submit(confirm)
	require.Contains(t, again, "Nothing was changed")
	require.Contains(t, again, "Discard 2 parked events?")
	require.EqualValues(t, 2, s.Int(t, `SELECT count(*) FROM {schema}.outbox_parked`))
}

func TestTwoPeopleWhoConfirmTheSameQuestionRepairOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Park("a", "a1", "a2")
	confirm := s.get("?view=discard-parked&error=no+topic")
	require.Contains(t, s.submit(confirm), "Discarded 1 parked event.")
	s.Await(1, `SELECT count(*) FROM {schema}.outbox_parked WHERE id = 'a2' AND error IS NOT NULL`)
	require.Contains(t, s.submit(confirm), "Nothing was changed")
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.outbox_parked`))

	s.Deliver("a", "bad", "m1")
	letter := s.get("?view=dead-letter&id=1")
	require.Contains(t, s.submit(letter), "Retrying 1 dead letter.")
	s.Await(1, `SELECT count(*) FROM {schema}.inbox WHERE due_at IS NULL`)
	require.Contains(t, s.submit(letter), "Nothing was changed")

	s.Stick("one")
	stuck := s.get("?view=saga&name=checkout&id=one")
	require.Contains(t, s.submit(stuck), "Resumed.")
	_, err := s.Admin.Sagas.Wait(t.Context(), "checkout", "one")
	require.ErrorIs(t, err, saga.ErrStuck)
	require.Contains(t, s.submit(stuck), "Nothing was changed")
}

func TestListsComeAPageAtATime(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	for i := range 52 {
		s.Deliver(fmt.Sprint("k", i), "bad", fmt.Sprint("m", i))
	}
	first := s.get("?view=dead-letters&consumer=+billing+")
	require.Equal(t, 50, strings.Count(first, `class="lead"`))
	second := s.get(attributes(first, `rel="next" href`)[0])
	require.Equal(t, 2, strings.Count(second, `class="lead"`))
	require.NotContains(t, second, `rel="next"`)
}

func TestMistakesGetAPageThatSaysWhy(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	for query, status := range map[string]int{
		"?view=nope": 404, "?asset=../templates/layout.html": 404, "?view=dead-letter&id=9": 404, "?view=dead-letter": 404,
		"?view=parked-event&id=9": 404, "?view=saga&name=a&id=%00": 404, "?view=parked&after=x": 200, "?view=sagas&status=x": 400,
		"?view=resume-saga": 405, "?view=search&q=+": 200, "?view=search&q=%ff%00": 200, "?view=parked&key=%ff%00": 200,
	} {
		s.do(http.MethodGet, query, status)
	}
	s.Exec(t, `DROP TABLE {schema}.outbox_delayed`)
	require.Contains(t, s.do(http.MethodGet, "", http.StatusInternalServerError), "millrace migrate")
}

func TestChangesFromAnotherSiteAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "bad", "m1")
	const discard = "?view=discard-dead-letters&id=1"
	s.do(http.MethodPost, discard, http.StatusForbidden, "Sec-Fetch-Site", "cross-site")
	s.do(http.MethodPost, discard, http.StatusForbidden, "Sec-Fetch-Site", "same-site")
	s.do(http.MethodPost, discard, http.StatusForbidden, "Origin", "http://other.example")
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.inbox`))
}

func TestReadOnlyOffersAndTakesNoRepair(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{ReadOnly: true})
	s.makeHostileTrouble()
	for address, page := range s.crawl() {
		require.NotContains(t, page, `method="post"`, address)
	}
	for _, view := range []string{"retry-parked", "discard-parked", "retry-dead-letters", "discard-dead-letters", "resume-saga", "abort-saga"} {
		s.do(http.MethodPost, "?id=1&view="+view, http.StatusForbidden)
	}
}

// A proxy on the same machine looks like a local browser, unless it adds a header that says otherwise.
func TestWithoutAuthEveryRequestNeedsTheToken(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "bad", "m1")
	other, err := dashboard.New(s.Admin, dashboard.Config{})
	require.NoError(t, err)
	withToken := s.pages.URL("")
	require.NotContains(t, s.get(withToken+"&view=dead-letters"), strings.TrimPrefix(withToken, "?token="))

	s.server.Client().Jar = nil
	for _, query := range []string{"", "?view=dead-letter&id=1", "?asset=style.css", "?token=", other.URL("")} {
		require.Contains(t, s.do(http.MethodGet, query, http.StatusForbidden), "needs its token")
	}
	s.do(http.MethodPost, "?view=discard-dead-letters&id=1", http.StatusForbidden)
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.inbox`))
}

func TestConfigMistakesAreRefused(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	for cause, cfg := range map[string]dashboard.Config{
		"is nil":         {Others: map[string]*admin.Admin{"bank": nil}},
		"at least 16":    {Token: "short"},
		"not both":       {Token: "long enough to be a token", Auth: dashboard.BasicAuth("ops", "secret")},
		"may be missing": {History: 3600},
	} {
		_, err := dashboard.New(s.Admin, cfg)
		require.ErrorContains(t, err, cause)
	}
}

// The requests are handed to the handler, so their addresses are only text.
func TestWhoIsLetIn(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	type visit struct{ host, from, to, header, password string }
	auth := dashboard.BasicAuth("ops", "secret")
	const here, there = "127.0.0.1:5000", "192.0.2.1:5000"
	for _, c := range []struct {
		cfg dashboard.Config
		visit
		status int
	}{
		{dashboard.Config{}, visit{"LocalHost:8484", here, here, "", ""}, 200},
		{dashboard.Config{}, visit{"[::1]:8484", "[::1]:1", "[::1]:2", "", ""}, 200},
		{dashboard.Config{}, visit{"rebound.example:8484", here, here, "", ""}, 403},
		{dashboard.Config{}, visit{"localhost.example", here, here, "", ""}, 403},
		{dashboard.Config{}, visit{"localhost", there, here, "", ""}, 403},
		{dashboard.Config{}, visit{"localhost", here, there, "", ""}, 403},
		{dashboard.Config{}, visit{"localhost", here, here, "X-Forwarded-For", ""}, 403},
		{dashboard.Config{}, visit{"localhost", here, here, "Forwarded", ""}, 403},
		{dashboard.Config{Auth: auth}, visit{"ops.example", there, there, "X-Forwarded-For", "secret"}, 200},
		{dashboard.Config{Auth: auth}, visit{"localhost", here, here, "", "wrong"}, 401},
		{dashboard.Config{Auth: dashboard.BasicAuth("ops", "")}, visit{"localhost", here, here, "", ""}, 401},
		{dashboard.Config{Auth: auth, Hosts: []string{" Ops.Example "}}, visit{"ops.example:443", there, there, "", "secret"}, 200},
		{dashboard.Config{Auth: auth, Hosts: []string{"ops.example"}}, visit{"other.example", there, there, "", "secret"}, 403},
	} {
		pages, err := dashboard.New(s.Admin, c.cfg)
		require.NoError(t, err)
		to, err := net.ResolveTCPAddr("tcp", c.to)
		require.NoError(t, err)
		req := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, to), http.MethodGet, pages.URL("/"), nil)
		req.Host, req.RemoteAddr = c.host, c.from
		if req.SetBasicAuth("ops", c.password); c.header != "" {
			req.Header.Set(c.header, "x")
		}
		got := httptest.NewRecorder()
		pages.ServeHTTP(got, req)
		assert.Equal(t, c.status, got.Code, "%+v", c.visit)
	}
	_, err := dashboard.New(s.Admin, dashboard.Config{Hosts: []string{"ops.example"}})
	require.ErrorContains(t, err, "needs Auth")
}

func TestRunChartsTheBacklogWhileNobodyLooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{History: time.Minute})
	s.Exec(t, `SELECT {schema}.enqueue('orders', '') FROM generate_series(1, 42)`)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { assert.NoError(t, s.pages.Run(t.Context())) })
	require.Eventually(t, func() bool { return s.pages.Samples() > 1 }, 30*time.Second, 10*time.Millisecond)

	s.Relay()
	page := s.get("")
	require.Contains(t, page, "peak 42")
	require.Contains(t, page, "Nothing is stuck")
}
