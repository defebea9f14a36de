package httpkey

import (
	"fmt"
	"net/http"

	"github.com/millrace-go/millrace/internal/headers"
)

// response is what the handler wrote. Headers set by middleware around it, such
// as a request id, are no part of it and are made anew for a replay.
type response struct {
	status int
	header http.Header
	body   []byte
}

// failed reports a status that tells the client to try again, which would be of
// no use if the same answer were replayed.
func (r *response) failed() bool {
	return r.status >= 500 || r.status == http.StatusRequestTimeout || r.status == http.StatusTooManyRequests
}

func (r *response) send(w http.ResponseWriter) {
	for name, values := range r.header {
		if name == "Vary" || name == "Set-Cookie" {
			values = append(w.Header()[name], values...) // middleware has its own to keep
		}
		w.Header()[name] = values
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) //nolint:gosec // the handler's own bytes, under its own Content-Type
}

// packHeader keeps a name without a value, which stops net/http from supplying
// one, as the value of an empty name.
func packHeader(header http.Header) []byte {
	packed := []byte{}
	for name, values := range header {
		if len(values) == 0 {
			packed = headers.Append(packed, "", name)
		}
		for _, value := range values {
			packed = headers.Append(packed, name, value)
		}
	}
	return packed
}

func unpackHeader(packed []byte) http.Header {
	header := http.Header{}
	for name, value := range headers.All(packed) {
		if len(name) == 0 {
			header[string(value)] = nil
		} else {
			header[string(name)] = append(header[string(name)], string(value))
		}
	}
	return header
}

// recorder is the handler's http.ResponseWriter. It has no Unwrap, so nothing can
// reach the client before the commit.
type recorder struct {
	response
	draft       http.Header
	size, limit int
}

func (r *recorder) Header() http.Header { return r.draft }

func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		// net/http would panic too, but after the commit, and again for each replay.
		panic(fmt.Sprintf("invalid WriteHeader code %d", status))
	}
	if r.status != 0 || status < 200 {
		return
	}
	r.status, r.header = status, r.draft.Clone()
	r.header.Del("Content-Length") // a wrong one would spoil each replay
	r.size = len(packHeader(r.header))
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.size += len(p)
	if err := r.overflow(); err != nil {
		return 0, err
	}
	r.body = append(r.body, p...)
	return len(p), nil
}

func (r *recorder) overflow() error {
	if r.size > r.limit {
		return fmt.Errorf("httpkey: the response is over the limit of %d bytes; raise MaxResponseBytes", r.limit)
	}
	return nil
}

// finish fails if a Write did, whether or not the handler noticed.
func (r *recorder) finish() (*response, error) {
	r.WriteHeader(http.StatusOK)
	return &r.response, r.overflow()
}
