package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/store"
)

// Retry gives the matching dead letters a new set of attempts, and returns how many
// there were. Each runs before the messages behind it. A message that became a dead letter because it is
// older than the consumer's claims is handled as a new event.
func (s *Store) Retry(ctx context.Context, filter Filter) (int, error) {
	selected, err := s.Select(ctx, filter)
	if err != nil {
		return 0, err
	}
	return selected.Retry(ctx)
}

// Discard deletes the matching dead letters for good, and returns how many there
// were. The messages behind them go on, and a repeat of one is dropped.
func (s *Store) Discard(ctx context.Context, filter Filter) (int, error) {
	selected, err := s.Select(ctx, filter)
	if err != nil {
		return 0, err
	}
	return selected.Discard(ctx)
}

// Selection is the dead letters that matched a filter when [Store.Select] was called. Its repairs touch
// no others, and none that has been retried since, so a person can be asked about it first.
type Selection struct {
	// Progress, if set, is called during a repair with the number of dead letters that are done with.
	Progress func(done int)
	// By names the person who discards, for a search to show. If it is empty, the database user is named.
	By string

	store *Store
	refs  []store.DeadRef
}

// Select notes which dead letters match now. It keeps 32 bytes of each in memory.
func (s *Store) Select(ctx context.Context, filter Filter) (*Selection, error) {
	if filter == (Filter{}) {
		return nil, errors.New("inbox: the filter is empty; set All to repair every dead letter")
	}
	refs, err := store.Filter(filter).Refs(ctx, s.db, s.schema)
	if err != nil {
		return nil, fmt.Errorf("inbox: select dead letters: %w", err)
	}
	return &Selection{store: s, refs: refs}, nil
}

// Len returns how many dead letters were selected.
func (s *Selection) Len() int { return len(s.refs) }

// Fingerprint is the same for two selections only if they have the same dead letters. A web page sends
// it along with its question, and compares it with that of a new selection when the answer comes.
func (s *Selection) Fingerprint() string { return listing.Fingerprint(s.refs) }

// Retry is [Store.Retry] for those of the selected dead letters that nobody has repaired since.
func (s *Selection) Retry(ctx context.Context) (int, error) {
	return s.repair(ctx, "retry", store.Retry)
}

// Discard is [Store.Discard] for those of the selected dead letters that nobody has repaired since.
func (s *Selection) Discard(ctx context.Context) (int, error) {
	return s.repair(ctx, "discard", store.Discard(s.By))
}

func (s *Selection) repair(ctx context.Context, verb string, repair store.Repair) (int, error) {
	changed, err := listing.Repair(s.refs, listing.MaxLimit, s.Progress, func(refs []store.DeadRef) (int, error) {
		return repair.Apply(ctx, s.store.db, s.store.schema, refs)
	})
	if err != nil {
		return changed, fmt.Errorf("inbox: %s dead letters: %w", verb, err)
	}
	return changed, nil
}
