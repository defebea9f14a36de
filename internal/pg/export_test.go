package pg

// Contended reports whether a transaction is waiting for a connection.
func (s *Share) Contended() bool {
	_, _, contended := s.slots.Holds()
	return contended
}
