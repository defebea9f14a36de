package dashboard

import (
	"net/http"
	"net/url"
	"slices"
)

const (
	tokenParameter = "token"
	minTokenLength = 16
)

// URL takes the address at which the dashboard is mounted, and returns the one to open in a browser.
// Without [Config.Auth] that has the token in it, so show it only to people who may see payloads.
func (d *Dashboard) URL(address string) string {
	if d.token == "" {
		return address
	}
	return address + "?" + url.Values{tokenParameter: {d.token}}.Encode()
}

// requireToken stands in for Auth. It lets through a request that has the token in its address,
// and gives the browser a cookie for the requests that follow.
func (d *Dashboard) requireToken(next http.Handler) http.Handler {
	inCookie := url.QueryEscape(d.token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A browser shares cookies among a host's ports, so the name keeps dashboards apart.
		name := "millrace-" + d.admin.Schema() + "-" + (&url.URL{Host: r.Host}).Port()
		switch {
		case sameSecret(r.URL.Query().Get(tokenParameter), d.token):
			//nolint:gosec // not Secure, since without Auth only plain HTTP on loopback is served as a rule
			http.SetCookie(w, &http.Cookie{Name: name, Value: inCookie, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		case slices.ContainsFunc(r.CookiesNamed(name), func(c *http.Cookie) bool { return sameSecret(c.Value, inCookie) }):
		default:
			http.Error(w, "The dashboard needs its token. Open the whole address that the command printed, "+
				"or that Dashboard.URL returned, when the program last started.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
