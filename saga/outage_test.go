package saga_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

// breakerLog is a log that counts how often a breaker has opened and closed.
type breakerLog struct{ opened, closed atomic.Int32 }

func (l *breakerLog) Write(line []byte) (int, error) {
	switch text := string(line); {
	case strings.Contains(text, "handler fails for every key"):
		l.opened.Add(1)
	case strings.Contains(text, "handler has succeeded again"):
		l.closed.Add(1)
	}
	return len(line), nil
}

func TestAnAnswerThatCallsNoHandlerDoesNotEndAnOutage(t *testing.T) {
	t.Parallel()
	for name, batch := range map[string]*middleware.BatchConfig{"alone": nil, "in batches": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip := s.trip("a")
			trip.Steps[0].Undo = saga.Step[string]{}.Undo
			s.orchestrate(trip)
			var log breakerLog
			p, err := saga.NewParticipant(s.away.Pool, saga.ParticipantConfig{
				Consumer: "warehouse", Schema: s.away.Schema, Batch: batch,
				Inbox: inbox.Policy{MinBackoff: time.Hour, MaxBackoff: time.Hour}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			}, s.bookings(func(context.Context, string, saga.PastAction) error { return errors.New("the supplier is down") })...)
			require.NoError(t, err)
			s.serve(p.Register)
			for i := range 10 {
				s.start(trip, fmt.Sprint(i))
			}
			s.eventually("the breaker opens", func() bool { return log.opened.Load() == 1 })

			// The participant cancels a step that has no undo by itself.
			require.NoError(t, s.orders.Abort(t.Context(), "trip", "0", ""))
			s.await("0", saga.Compensated)
			require.Zero(t, log.closed.Load())
		})
	}
}
