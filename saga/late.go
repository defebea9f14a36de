package saga

import (
	"sync/atomic"
	"time"
)

// maxReplyTime is the most that is allowed for a reply to reach its topic.
const maxReplyTime = time.Second

// tooLateToStart reports whether the saga will have given up on an action before its
// reply arrives. Such an action is not run, because it would only have to be undone.
//
// Comparing with the deadline alone is not enough. A participant with a backlog would
// then start every action just before its deadline, finish it just after, and spend
// all its time on actions and their undos. So it keeps time in reserve.
func (c *command) tooLateToStart(now time.Time, usualRunTime time.Duration) bool {
	if c.kind != doing || c.deadline.IsZero() {
		return false
	}
	reserve := 2*usualRunTime + min(c.timeout/10, maxReplyTime)
	return c.deadline.Sub(now) < min(reserve, maxReserve(c.timeout))
}

// maxReserve ensures that an action that arrives promptly is run, however slow its handler has been.
func maxReserve(timeout time.Duration) time.Duration { return timeout / 2 }

// runTime is a moving average of how long a handler takes.
type runTime struct{ nanos atomic.Int64 }

func (r *runTime) usual() time.Duration { return time.Duration(r.nanos.Load()) }

// measure starts timing a run. A run can at most about double the average that it began
// with, so any number of runs that hang side by side in an outage count as one.
func (r *runTime) measure() (stop func()) {
	began, before := time.Now(), r.usual()
	return func() {
		took := min(time.Since(began), 3*before+100*time.Millisecond)
		r.nanos.Store(int64(before+took) / 2)
	}
}
