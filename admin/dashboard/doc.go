// Package dashboard serves package admin as web pages: the backlog over time,
// consumers, parked events, dead letters, sagas and a search.
//
// A [Dashboard] is an [net/http.Handler]. It ignores the request's path and links only
// by query, so it works under any prefix, stripped or not. Its pages, styles and one
// small script are embedded, and load nothing from elsewhere.
//
// It shows payloads and can discard events, so without [Config.Auth] it answers only
// requests that come straight from the same machine, to a loopback name. Mounting it
// on a public server by mistake gives 403 and not a leak. The exception is a proxy on
// the same machine that rewrites Host and adds no forwarding header, which cannot be
// told from a browser: behind any proxy, set Auth.
package dashboard
