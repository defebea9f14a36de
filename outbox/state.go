package outbox

// RelayState is what a [Relay] is doing.
type RelayState string

const (
	// RelayStopped is the state until Run has heard from the database, and after it returns.
	RelayStopped RelayState = "not running"
	// RelayLeading relays send the events. They lead even while the broker is down.
	RelayLeading RelayState = "leading"
	// RelayStandingBy relays are ready to take over from the leader.
	RelayStandingBy RelayState = "standing by"
	// RelayInterrupted relays have lost the database or their lease, and keep trying.
	RelayInterrupted RelayState = "interrupted"
)

// Ready reports whether a relay in this state leads or could, as a readiness probe asks.
func (s RelayState) Ready() bool { return s == RelayLeading || s == RelayStandingBy }

// State may be called at any time, and does not wait.
func (r *Relay) State() RelayState {
	if state, ok := r.state.Load().(RelayState); ok {
		return state
	}
	return RelayStopped
}
