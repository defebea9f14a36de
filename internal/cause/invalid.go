package cause

import "errors"

// ErrInvalidEvent is outbox.ErrInvalidEvent. It is declared here so that the consumer can
// tell that a handler's failure will not pass with another attempt.
var ErrInvalidEvent = errors.New("event refused")
