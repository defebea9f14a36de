package check

import (
	"fmt"
	"maps"
	"slices"
)

// Spell is a time of trouble, and how far the keys got that it should not hold back.
type Spell struct {
	Name string
	Keys []Progress
}

// Progress is one key's count of events committed in a spell or before it, and of
// the effects that it had when the spell ended.
type Progress struct {
	Topic            string
	Written, Handled int64
}

// Stalls describes each topic that has fallen behind. It allows for a tenth of a
// topic's keys, since another fault may hold a key by itself, as a dead letter does.
// A partition or a process that stands still holds more than that.
func (s Spell) Stalls() (stalls []string) {
	watched, behind := map[string]int{}, map[string]int{}
	for _, key := range s.Keys {
		watched[key.Topic]++
		if key.Handled < key.Written {
			behind[key.Topic]++
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(behind)) {
		if behind[topic]*10 > watched[topic] {
			stalls = append(stalls, fmt.Sprintf("%s: %d of %d keys of %s", s.Name, behind[topic], watched[topic], topic))
		}
	}
	return stalls
}
