package httpkey

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// problem is an answer in the form of RFC 9457, and an error that stands for it.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`

	retrySoon bool
}

// Refuse returns an error for a handler to return. The transaction rolls back, the
// key stays free for a corrected request, and the client gets the status, which
// must be from 400 to 599, with the formatted detail as application/problem+json.
func Refuse(status int, format string, args ...any) error {
	if status < 400 || status > 599 {
		return fmt.Errorf("httpkey: Refuse takes a status from 400 to 599, and was given %d", status)
	}
	return &problem{Status: status, Detail: fmt.Sprintf(format, args...)}
}

var (
	errNoCaller = &problem{Status: http.StatusUnauthorized, Detail: "The request does not say who it is from."}
	errNoKey    = &problem{
		Status: http.StatusBadRequest,
		Detail: "The request needs an Idempotency-Key header. Make a new value, such as a UUID, for each operation, and keep it when you repeat the request.",
	}
	errRunning = &problem{
		Status: http.StatusConflict, retrySoon: true,
		Detail: "A request with this Idempotency-Key is still being handled. Repeat it shortly to get its response.",
	}
	errReused = &problem{
		Status: http.StatusUnprocessableEntity,
		Detail: "This Idempotency-Key was used with another method, path, query or body. A new request needs a new key.",
	}
	errInternal = &problem{
		Status: http.StatusInternalServerError,
		Detail: "The request failed. It is safe to repeat it with the same Idempotency-Key.",
	}
	errUnavailable = &problem{
		Status: http.StatusServiceUnavailable, retrySoon: true,
		Detail: "The request was interrupted, and may or may not have taken effect. Repeat it with the same Idempotency-Key.",
	}
)

func (p *problem) Error() string { return fmt.Sprintf("%d: %s", p.Status, p.Detail) }

func (p *problem) response() *response {
	titled := *p
	titled.Title = http.StatusText(p.Status)
	body, _ := json.Marshal(titled) // strings and a number always encode
	header := http.Header{"Content-Type": {"application/problem+json"}, "X-Content-Type-Options": {"nosniff"}}
	if p.retrySoon {
		header.Set("Retry-After", "1")
	}
	return &response{status: p.Status, header: header, body: append(body, '\n')}
}
