package pg

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/telemetry"
)

const janitorRest = time.Minute

// Janitor cleans a table on behalf of whatever writes it, so that users have
// nothing to start or stop. It works in the background, and only when nudged.
type Janitor struct {
	log   *slog.Logger
	name  string
	clean func(context.Context) error
	count func() // a failure
	made  time.Time
	due   atomic.Int64 // since made
}

// NewJanitor returns a janitor that is due at once. The work ends by itself when
// it is done or its pool is closed.
func NewJanitor(log *slog.Logger, name string, clean func(context.Context) error) *Janitor {
	return &Janitor{log: log, name: name, clean: clean, count: telemetry.Chore(name), made: time.Now()}
}

// Nudge starts the work, unless it is under way or ended less than a minute ago.
func (j *Janitor) Nudge() {
	if due := j.due.Load(); int64(time.Since(j.made)) < due || !j.due.CompareAndSwap(due, math.MaxInt64) {
		return
	}
	go func() {
		// A pool that is closed cancels the connections that it is still making.
		if err := j.clean(context.Background()); err != nil && !Closed(err) && !errors.Is(err, context.Canceled) {
			j.count()
			j.log.Warn("could not "+j.name, "error", err)
		}
		j.due.Store(int64(time.Since(j.made) + janitorRest))
	}()
}
