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

// Janitor cleans a table on behalf of whatever writes it, which calls Nudge. A writer that
// has a lifetime also calls Run, and the work then ends with that.
type Janitor struct {
	log   *slog.Logger
	name  string
	clean func(context.Context) error
	count func() // a failure
	made  time.Time
	due   atomic.Int64 // since made
	// runners counts the calls of Run that are under way, and woken wakes one of them.
	runners atomic.Int64
	woken   pause.Signal
}

// NewJanitor returns a janitor that is due at once.
func NewJanitor(log *slog.Logger, name string, clean func(context.Context) error) *Janitor {
	return &Janitor{log: log, name: name, clean: clean, count: telemetry.Chore(name), made: time.Now(), woken: pause.NewSignal()}
}

// Run cleans when it is woken and after each minute, until ctx ends.
func (j *Janitor) Run(ctx context.Context) error {
	j.runners.Add(1)
	defer j.runners.Add(-1)
	for {
		pause.Until(ctx, janitorRest, j.woken)
		if ctx.Err() != nil {
			return nil
		}
		if j.start() {
			j.work(ctx)
		}
	}
}

// Wake has Run clean if that is due, now or when it is called.
func (j *Janitor) Wake() { j.woken.Raise() }

// Nudge cleans in the background if that is due. Without Run, the work ends by itself when
// it is done or its pool is closed.
func (j *Janitor) Nudge() {
	switch {
	case int64(time.Since(j.made)) < j.due.Load():
	case j.runners.Load() > 0:
		j.Wake()
	case j.start():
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
