package relay

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const (
	surveyEvery = 100 * time.Millisecond
	// A survey reads every lock of the server. It is followed by a rest of surveyRest times its
	// length, up to maxSurveyRest. A late survey only keeps a gap open for longer.
	surveyRest    = 50
	maxSurveyRest = 10 * time.Second
)

// A surveyor finds the running writers beside the poller, so that no event waits for it.
type surveyor struct {
	// asked takes the cursor's high while the surveyor is idle.
	asked chan int64
	done  chan survey
}

// A survey has the writers that were running at some time after the cursor had reached high.
type survey struct {
	high    int64
	running map[string]cursor.Writer
}

func (t *term) runSurveys(ctx context.Context, s surveyor) error {
	for {
		var high int64
		select {
		case high = <-s.asked:
		case <-ctx.Done():
			return nil
		}
		started := time.Now()
		running, err := eventlog.RunningWriters(ctx, t.db, t.schema)
		if err != nil {
			return err
		}
		rest := min(max(surveyRest*time.Since(started), surveyEvery), maxSurveyRest)
		select {
		case s.done <- survey{high, running}:
		case <-ctx.Done():
		}
		pause.For(ctx, rest)
	}
}

// survey takes in a finished survey, or asks for one. It does not wait.
func (p *poller) survey() {
	select {
	case s := <-p.surveyor.done:
		p.cursor.Survey(s.running, s.high)
		return
	default:
	}
	select {
	case p.surveyor.asked <- p.cursor.High:
	default:
	}
}
