package saga

import (
	"fmt"
	"slices"
)

// stepRoute is what a saga stores of a step besides its name. If any of it changes under
// the saga, an undo could be skipped or go to a participant that never saw the action.
type stepRoute struct {
	// Do and Undo are each a topic, or a kind of action in brackets. Undo is empty if there is none.
	Do    string `json:"do"`
	Undo  string `json:"undo,omitempty"`
	Pivot bool   `json:"pivot,omitempty"`
}

// localRoute is not a valid topic name.
const localRoute = "(local)"

func (a *action) destination() string {
	switch {
	case a == nil:
		return ""
	case a.local():
		return localRoute
	case a.signal != "":
		return "(signal " + a.signal + ")"
	case a.sleep != nil:
		return "(timer)"
	default:
		return a.topic
	}
}

// movedSince says how the plan differs from the one that s has followed, whose steps
// have the same names. It returns "" if s can go on. An Undo that was added is harmless.
func (p *plan) movedSince(s *state) string {
	for i, was := range s.Routes {
		name, is := p.names[i], p.routes[i]
		switch {
		case was.Pivot != is.Pivot:
			return fmt.Sprintf("the Pivot has moved to or from %q", name)
		case was.Do != is.Do:
			return fmt.Sprintf("the action of %q has moved from %s to %s", name, was.Do, is.Do)
		case was.Undo != "" && is.Undo == "":
			return fmt.Sprintf("%q has lost its Undo", name)
		case was.Undo != "" && was.Undo != is.Undo:
			return fmt.Sprintf("the Undo of %q has moved from %s to %s", name, was.Undo, is.Undo)
		}
	}
	// A saga without routes still shows a pivot that has moved to a step behind it.
	pivot := slices.IndexFunc(p.routes, func(r stepRoute) bool { return r.Pivot })
	if pivot >= 0 && pivot < p.index(s.Step) && !s.NoReturn {
		return fmt.Sprintf("the Pivot has moved to %q", p.names[pivot])
	}
	return ""
}
