package pg

import "time"

// Contended reports whether a transaction is waiting for a connection.
func (s *Share) Contended() bool {
	_, _, contended := s.slots.Holds()
	return contended
}

// PassFor sets how long a connection is passed on, however slow its handlers are.
func (s *Share) PassFor(d time.Duration) { s.maxPassedFor, s.quickHold = d, time.Hour }
