package dashboard_test

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
)

func TestAHandlerIsSeenAndSteered(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.GoneHandler("reports", scene.Markup)
	which := "&consumer=reports&handler=" + url.QueryEscape(scene.Markup)
	handler := func() admin.Handler {
		h, err := s.Admin.Handler(t.Context(), admin.HandlerRef{Consumer: "reports", Name: scene.Markup})
		require.NoError(t, err)
		return h
	}
	for query, text := range map[string]string{
		"?": "has been gone", "?view=handlers": "9,000", "?view=handler" + which: "Forget", "?view=limit-handler" + which: "Limits",
	} {
		page := s.get(query)
		require.Contains(t, page, text)
		require.NotContains(t, page, "<img src=x")
	}

	require.Contains(t, s.do(http.MethodPost, "?view=pause-handler"+which, http.StatusOK), "Resume")
	require.NotZero(t, handler().PausedAt)
	s.do(http.MethodPost, "?view=resume-handler"+which, http.StatusOK)
	require.Zero(t, handler().PausedAt)
	s.do(http.MethodPost, "?view=limit-handler&rate=fast"+which, http.StatusBadRequest)
	require.Contains(t, s.do(http.MethodPost, "?view=limit-handler&rate=+2.5&concurrency=4"+which, http.StatusOK), "limited to 2.5/s")
	require.Equal(t, 4, handler().ConcurrencyLimit)

	s.do(http.MethodPost, "?view=replay-handler"+which, http.StatusConflict)
	question := s.get("?view=replay-handler&since=2020-01-31T09:00" + which)
	require.Contains(t, question, "idempotency keys")
	require.Nil(t, handler().Replay)
	answer := html.UnescapeString(regexp.MustCompile(`<form method="post" action="([^"]+)"`).FindStringSubmatch(question)[1])
	s.do(http.MethodPost, answer, http.StatusOK)
	require.Equal(t, 2020, handler().Replay.Since.Year())
	s.do(http.MethodPost, asAnotherPerson(answer), http.StatusConflict)

	require.Contains(t, s.do(http.MethodPost, "?view=forget-handler"+which, http.StatusOK), "No handler is on record")
	s.do(http.MethodGet, "?view=handler"+which, http.StatusNotFound)
}
