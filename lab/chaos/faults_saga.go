//go:build unix

package main

import (
	"context"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/saga"
)

const expressOrders = 30

// orchestratorOutage keeps an orchestrator down past the deadlines of two steps, with
// a short return between them. A wake that it then sends for the first step is read
// after the second step's deadline, and ahead of a reply that met that deadline.
func (s *system) orchestratorOutage(ctx context.Context, f fault) error {
	s.stop(syscall.SIGTERM, f.holds...)
	ids, err := s.startExpress(ctx)
	if err != nil {
		return err
	}
	pause.For(ctx, express.timeout+f.lasts)

	resume := s.stalled(relays...) // keeps the wakes in the outbox
	if err = s.start(f.holds...); err == nil {
		s.awaitSecondStep(ctx, ids)
		s.stop(syscall.SIGTERM, f.holds...)
	}
	resume()
	if err != nil {
		return err
	}
	pause.For(ctx, express.timeout+f.lasts)
	return s.start(f.holds...)
}

func (s *system) startExpress(ctx context.Context) ([]int64, error) {
	sagas, err := saga.NewOrchestrator(s.db, express.config, express.definition)
	if err != nil {
		return nil, err
	}
	ids := make([]int64, expressOrders)
	err = s.until(ctx, func() error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) (err error) {
			for i := 0; i < len(ids) && err == nil; i++ {
				ids[i], err = express.start(ctx, sagas, tx)
			}
			return err
		})
	})
	return ids, err
}

// awaitSecondStep gives up soon, since another fault may have kept the first replies away.
func (s *system) awaitSecondStep(ctx context.Context, ids []int64) {
	ctx, cancel := context.WithTimeout(ctx, express.timeout)
	defer cancel()
	for pause.For(ctx, 20*time.Millisecond) {
		var reached int
		err := s.db.QueryRow(ctx, `SELECT count(*) FROM saga_dues WHERE step = 'charge' AND id = ANY($1)`, ids).Scan(&reached)
		if err == nil && reached == len(ids) {
			return
		}
	}
}
