package check

import (
	"slices"
	"strings"
)

// trip judges a saga that books a flight, a hotel and, if its id is even, a car, side by
// side. It then needs a signal, which approves unless 5 divides its id, and issues a ticket.
func (r *Report) trip(id int64, all []string) {
	signaled, aborted := slices.Contains(all, "signal"), slices.Contains(all, "aborted")
	// Signals and aborts are logged by their senders, at any point.
	did := slices.DeleteFunc(slices.Clone(all[1:]), func(what string) bool { return what == "signal" || what == "aborted" })
	bookings := []string{"flight", "hotel"}
	if id%2 == 0 {
		bookings = append(bookings, "car")
	}
	before := func(first, second string) bool { return slices.Index(did, first) < slices.Index(did, second) }

	var want []string
	var allowed bool
	var ended *int
	switch {
	case slices.Contains(did, "completed"):
		want, ended = append(slices.Clone(bookings), "ticket", "completed"), &r.Completed
		allowed = signaled && id%5 != 0 && !aborted && !slices.ContainsFunc(bookings, func(b string) bool { return before("ticket", b) })
	case slices.Contains(did, "compensated"):
		want, ended, allowed = []string{"compensated"}, &r.Compensated, true
		for _, b := range bookings {
			if slices.Contains(did, b) {
				want = append(want, b, "un"+b)
				allowed = allowed && before(b, "un"+b) && before("un"+b, "compensated")
			}
		}
	default:
		r.add(Unfinished, "saga %d: %s", id, strings.Join(all, " "))
		return
	}
	if !allowed || !slices.Equal(slices.Sorted(slices.Values(did)), slices.Sorted(slices.Values(want))) {
		r.add(Unbalanced, "saga %d: %s", id, strings.Join(all, " "))
		return
	}
	*ended++
	r.Trips++
}
