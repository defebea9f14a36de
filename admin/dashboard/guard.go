package dashboard

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/millrace-go/millrace/internal/setting"
)

// BasicAuth is a [Config.Auth] for one user. An empty password lets nobody in. The
// password crosses the network as it is, so serve it over TLS.
func BasicAuth(user, password string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			gotUser, gotPassword, _ := r.BasicAuth()
			rightUser, rightPassword := sameSecret(gotUser, user), sameSecret(gotPassword, password)
			if !rightUser || !rightPassword || password == "" {
				w.Header().Set("WWW-Authenticate", `Basic realm="Millrace", charset="UTF-8"`)
				http.Error(w, "The dashboard needs a user name and a password.", http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// sameSecret takes a time that tells nothing about the secret. Comparing hashes hides its length too.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Cache-Control":                "no-store",
}

// guard wraps the pages in every check of who is asking.
func (d *Dashboard) guard(cfg Config, pages http.Handler) http.Handler {
	pages = http.NewCrossOriginProtection().Handler(withSecurityHeaders(pages))
	if cfg.Auth != nil {
		pages = cfg.Auth(pages)
	} else {
		pages = d.requireToken(pages)
	}
	var hosts []string
	for _, host := range cfg.Hosts {
		hosts = append(hosts, hostName(host))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Checking Host defeats DNS rebinding: another site can point its name at loopback, but the browser still sends that name.
		host := hostName(r.Host)
		local := host == "localhost" || isLoopback(host)
		switch {
		case cfg.Auth == nil && (!local || !directFromLoopback(r)):
			http.Error(w, "Without authentication the dashboard answers only at localhost or 127.0.0.1, to this machine, "+
				"and not through a proxy. Set Auth in its Config, or give the command a password.", http.StatusForbidden)
		case len(hosts) > 0 && !local && !slices.Contains(hosts, host):
			http.Error(w, "The dashboard does not answer to this host name. Add it to Hosts in its Config, or to --host.", http.StatusForbidden)
		default:
			pages.ServeHTTP(w, r)
		}
	})
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		next.ServeHTTP(w, r)
	})
}

// directFromLoopback reports a connection with loopback at both ends, and no sign of a proxy.
// The server's own address is checked too, since middleware may set RemoteAddr from a header.
func directFromLoopback(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	near, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return ok && isLoopback(hostName(near.String())) && isLoopback(hostName(r.RemoteAddr))
}

func hostName(address string) string {
	return strings.ToLower((&url.URL{Host: setting.Unquote(address)}).Hostname())
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback()
}
