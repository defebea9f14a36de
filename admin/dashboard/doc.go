// Package dashboard serves package admin as web pages: the backlog over time, handlers, parked events,
// dead letters, sagas and a search, for one schema or several.
//
// A [Dashboard] is an [net/http.Handler]. It ignores the request's path and links only
// by query, so it works under any prefix, stripped or not. Its pages, styles and one
// small script are embedded, and load nothing from elsewhere.
//
// It shows payloads and can discard events. So without [Config.Auth] it demands a random
// token, which is in the address that [Dashboard.URL] returns, and it answers only requests
// that come from the same machine, to a loopback name.
package dashboard
