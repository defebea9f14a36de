package engine

import (
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/store"
)

// A crash counts against every lane that the process holds. So a suspect lane runs apart from
// other suspects, and the next crash points to one message. But it may be slow or hung, and
// must not hold the others back for long.
const (
	// suspectAloneFor is how long a suspect runs before others of its feed start beside it.
	suspectAloneFor = 500 * time.Millisecond
	// lastChanceAloneFor is the same for one on its last chance, and for all feeds.
	lastChanceAloneFor = 30 * time.Second
	// A suspect that has run for excusedAfter more likely hangs than kills. Its next crash is
	// not counted, so other suspects need no longer wait for it.
	excusedAfter = 2 * time.Second
)

// slowSuspects returns the running lanes that are now to be excused.
func (f *feed) slowSuspects() (slow []*laneRun) {
	for r := range f.running {
		if r.Suspect && r.Excusable && !r.excused && time.Since(r.takenAt) >= excusedAfter {
			slow = append(slow, r)
		}
	}
	return slow
}

// suspectsToTake says how many suspect lanes the next exchange may take, up to room, and
// whether one may be on its last chance. Unless that is none, suspects.took must follow.
//
// Slow suspects double in number at each step, so that many of them are soon all running.
func (f *feed) suspectsToTake(room int) (n int, lastChance bool) {
	if room <= 0 || !f.sub.suspectsDue.Load() {
		return 0, false
	}
	running := 0
	for r := range f.running {
		if !r.Suspect {
			continue
		}
		if time.Since(r.takenAt) < suspectAloneFor {
			return 0, false
		}
		running++
	}
	allowed, lastChance := suspects.reserve()
	if !allowed {
		return 0, false
	}
	return min(max(running, 1), room), lastChance
}

// suspects is shared by all consumers, since a crash ends them all.
var suspects heldSuspects

// heldSuspects starts a lane on its last chance only while the process holds no other suspect.
type heldSuspects struct {
	mu sync.Mutex
	// count is that of the suspect lanes that are held and not excused, and of the exchanges that may take some.
	count int
	// exclusiveUntil is set while a lane on its last chance is held, or may be being taken.
	exclusiveUntil time.Time
}

// reserve comes before an exchange that is to take suspects.
func (s *heldSuspects) reserve() (allowed, lastChance bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.exclusiveUntil) {
		return false, false
	}
	lastChance = s.count == 0
	if lastChance {
		s.exclusiveUntil = time.Now().Add(lastChanceAloneFor)
	}
	s.count++
	return true, lastChance
}

// took replaces a reservation with the suspects among the lanes that were taken, and
// reports whether there are any. lastChance is what reserve returned.
func (s *heldSuspects) took(lanes []*store.Held, lastChance bool) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count--
	unused := lastChance
	for _, lane := range lanes {
		if lane.Suspect {
			s.count++
			found = true
			unused = unused && !lane.OnLastChance()
		}
	}
	if unused {
		s.exclusiveUntil = time.Time{}
	}
	return found
}

// release is called once a suspect lane has been returned or excused.
func (s *heldSuspects) release(lane *store.Held) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count--
	if lane.OnLastChance() {
		s.exclusiveUntil = time.Time{}
	}
}
