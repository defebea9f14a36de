package saga

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/listing"
)

// StuckSelection is the sagas that were stuck when [Store.SelectStuck] was called. It resumes
// no others, and none that has been resumed since, so a person can be asked about it first.
type StuckSelection struct {
	// Progress, if set, is called during Resume with the number of sagas that are done with.
	Progress func(done int)

	store *Store
	stuck []stuckRef
}

// stuckRef names one time that a saga got stuck.
type stuckRef struct {
	ref
	// at is in microseconds since 1970.
	at int64
}

// lastStuck goes by the history. Since would not do: a saga can be resumed and get stuck
// again in one transaction, and its status then never changes.
func (i Info) lastStuck() stuckRef {
	at := i.Since
	for _, e := range slices.Backward(i.History) {
		if e.Kind == GotStuck {
			at = i.StartedAt.Add(e.After)
			break
		}
	}
	return stuckRef{ref{i.Name, i.ID}, at.UnixMicro()}
}

// SelectStuck notes which stuck sagas match now. It ignores the filter's Status.
func (s *Store) SelectStuck(ctx context.Context, filter Filter) (*StuckSelection, error) {
	filter.Status = Stuck
	selected := &StuckSelection{store: s}
	for info, err := range millrace.All(ctx, s.listWithHistory, filter) {
		if err != nil {
			return nil, err
		}
		selected.stuck = append(selected.stuck, info.lastStuck())
	}
	return selected, nil
}

// Len returns how many sagas were selected.
func (s *StuckSelection) Len() int { return len(s.stuck) }

// Fingerprint is the same for two selections only if they have the same sagas, stuck at the same times. A web
// page sends it along with its question, and compares it with that of a new selection when the answer comes.
func (s *StuckSelection) Fingerprint() string { return listing.Fingerprint(s.stuck) }

// Resume is [Store.Resume] for those of the selected sagas that nobody has resumed since,
// and returns how many those were.
func (s *StuckSelection) Resume(ctx context.Context) (int, error) {
	return listing.Repair(s.stuck, 1, s.Progress, func(one []stuckRef) (int, error) {
		err := s.store.request(ctx, "resume", one[0].ref, func(r *record) error {
			if !r.Stuck || r.Resume || r.info().lastStuck() != one[0] {
				return ErrNotStuck
			}
			r.Resume = true
			return nil
		})
		switch {
		case errors.Is(err, ErrNotStuck), errors.Is(err, ErrNotFound):
			return 0, nil
		case err != nil:
			return 0, err
		}
		return 1, nil
	})
}
