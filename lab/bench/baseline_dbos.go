package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// dbosWorkflows gives DBOS one pool for its own tables and the business's, on which it
// commits a step and its checkpoint together.
var dbosWorkflows = sagaKit{
	name: "DBOS",
	settings: []string{"DBOS Transact for Go v1.9.0: a workflow of four RunAsTransaction steps, each of which updates one row, in one process. " +
		"Its system tables and the business share a pool. It makes no broker hops. Its start, each step and its end have a transaction each, and workflows share none."},
	completed:  `SELECT count(*) FROM workflow_status WHERE status = 'SUCCESS'`,
	localSteps: sagaSteps,

	orchestrate: func(ctx context.Context, s *service, _ []string) (sagaStarter, error) {
		runtime, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", SystemDBPool: s.pool, DatabaseSchema: s.name, Logger: s.log})
		if err != nil {
			return nil, err
		}
		source, err := dbos.NewDataSource(runtime, s.pool, dbos.WithDataSourceSchema(s.name))
		if err != nil {
			return nil, err
		}
		workflow := func(ctx dbos.Context, o order) (bool, error) {
			for step := range sagaSteps + 1 {
				_, err := dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (bool, error) {
					if step < sagaSteps {
						_, err := tx.Exec(ctx, countStep, o.Number)
						return true, err
					}
					_, err := tx.Exec(ctx, credit, s.books.accounts[o.Number], o.Number)
					if err == nil {
						s.books.count(int32(o.Number))
					}
					return true, err
				}, dbos.WithStepName(fmt.Sprint("step-", step+1)))
				if err != nil {
					return false, err
				}
			}
			return true, nil
		}
		dbos.RegisterWorkflow(runtime, workflow)
		s.cleanup(func() error { return dbos.Shutdown(runtime, 10*time.Second) })
		return func(_ context.Context, id string, o order) error {
			_, err := dbos.RunWorkflow(runtime, workflow, o, dbos.WithWorkflowID(id))
			return err
		}, dbos.Launch(runtime)
	},
}
