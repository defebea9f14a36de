package display

import (
	"fmt"

	"github.com/millrace-go/millrace/outbox"
)

// Reach says how far a search looked.
func Reach(r outbox.Reach) string {
	text := fmt.Sprintf("Read %s, to the start of the retained log.", Count(r.Events, "event"))
	if r.Next != 0 {
		text = fmt.Sprintf("Read %s of the log, back to %s. There may be older matches.", Count(r.Events, "event"), Time(r.BackTo))
	}
	if r.Partial {
		text += " There are more parked events, delayed events, stored messages or discards than were read or shown."
	}
	return text
}
