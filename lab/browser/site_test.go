//go:build browser

package browser_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// site is a scene with a dashboard at url, which has a prefix that is stripped.
type site struct {
	*scene.Scene
	server *httptest.Server
	url    string
	// entry is the url with the token, which a browser must open first.
	entry string
}

func newSite(t *testing.T, cfg dashboard.Config) *site {
	t.Helper()
	const prefix = "/ops/millrace"
	s := scene.New(t)
	cfg.Logger = testenv.Logger(t)
	pages, err := dashboard.New(s.Admin, cfg)
	require.NoError(t, err)
	server := httptest.NewServer(http.StripPrefix(prefix, pages))
	t.Cleanup(server.Close)
	return &site{Scene: s, server: server, url: server.URL + prefix, entry: pages.URL(server.URL + prefix)}
}
