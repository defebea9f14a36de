package pg

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/telemetry"
)

const janitorRest = time.Minute

// Janitor cleans a table on behalf of whatever writes it. A writer that has a lifetime
// calls Run. One that has none, so that users have nothing to start or stop, calls Nudge.
type Janitor struct {
	log   *slog.Logger
	name  string
	clean func(context.Context) error
	count func() // a failure
	made  time.Time
	due   atomic.Int64 // since made
}

// NewJanitor returns a janitor that is due at once.
func NewJanitor(log *slog.Logger, name string, clean func(context.Context) error) *Janitor {
	return &Janitor{log: log, name: name, clean: clean, count: telemetry.Chore(name), made: time.Now()}
}

// Run cleans after each minute, until ctx ends.
func (j *Janitor) Run(ctx context.Context) error {
	for pause.For(ctx, janitorRest) {
		if j.start() {
			j.work(ctx)
		}
	}
	return nil
}

// Nudge cleans in the background if that is due. The work ends by itself when it is done
// or its pool is closed.
func (j *Janitor) Nudge() {
	if j.start() {
		go j.work(context.Background())
	}
}

// start reports false if the work is under way, or ended less than a minute ago.
func (j *Janitor) start() bool {
	due := j.due.Load()
	return int64(time.Since(j.made)) >= due && j.due.CompareAndSwap(due, math.MaxInt64)
}

func (j *Janitor) work(ctx context.Context) {
	err := j.clean(ctx)
	// A pool that is closed cancels the connections that it is still making.
	if err != nil && ctx.Err() == nil && !Closed(err) && !errors.Is(err, context.Canceled) {
		j.count()
		j.log.Warn("could not "+j.name, "error", err)
	}
	j.due.Store(int64(time.Since(j.made) + janitorRest))
}
