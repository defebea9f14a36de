package outbox

import (
	"context"
	"fmt"
	"iter"

	"github.com/millrace-go/millrace/outbox/internal/archive"
)

// Archived is an event as the outbox held it: its Seq, Time, ID, Topic, Key, Headers and
// Payload. Its JSON is a line of an archive's file, and keeps any bytes.
type Archived = archive.Event

// ArchiveTo returns a [RelayConfig.Archive] that writes compressed JSON Lines files under
// dir, which must exist. Give each outbox a directory of its own.
func ArchiveTo(dir string) func(context.Context, []Archived) error {
	return func(_ context.Context, events []Archived) error {
		if err := archive.Write(dir, events); err != nil {
			return fmt.Errorf("outbox: archive events: %w", err)
		}
		return nil
	}
}

// ReadArchive returns the events of one file, or of the files that are under a directory now,
// in the order of the log and each once. The sequence can be used again, and ends with the
// first error. Pass it to [Store.ResendArchived].
func ReadArchive(path string) (iter.Seq2[Archived, error], error) {
	events, err := archive.Read(path)
	if err != nil {
		return nil, fmt.Errorf("outbox: read the archive: %w", err)
	}
	return events, nil
}
