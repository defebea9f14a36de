package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox"
)

// Start starts a saga if tx commits. If one of this name already has the id, in any
// version and whether finished or not, Start changes nothing and reports false. An id
// is free again once its saga has been pruned: see [OrchestratorConfig.Retention].
//
// The id is text of at most 255 bytes. A database/sql transaction goes through outbox.SQL.
func (d Definition[D]) Start(ctx context.Context, o *Orchestrator, tx outbox.Tx, id string, data D) (started bool, err error) {
	ctx, span := startSpan(ctx, "start", d.Name, d.Name, id)
	defer func() { telemetry.End(span, err) }()
	raw, err := encode("its data", &data)
	if err == nil {
		started, err = o.start(ctx, tx, planKey{d.Name, d.Version}, id, raw)
	}
	if err != nil {
		return false, fmt.Errorf("saga: start %s %.80q: %w", d.Name, id, err)
	}
	return started, nil
}

func (o *Orchestrator) start(ctx context.Context, tx outbox.Tx, key planKey, id string, data []byte) (bool, error) {
	p := o.plans[key]
	if p == nil {
		return false, fmt.Errorf("version %d was not given to NewOrchestrator", key.version)
	}
	if err := checkName("its id", id, maxIDBytes); err != nil {
		return false, err
	}
	s := p.begin(id, uuid.Must(uuid.NewV7()), time.Now(), o.cfg.ReplyTopic, data)
	s.Trace = telemetry.OriginOf(ctx)
	if from := cause.From(ctx).CorrelationID; from != "" {
		s.Correlation = pg.Name(from)
	}
	d := driver{plan: p, state: &s, now: func() time.Duration { return 0 }, policy: o.policy}
	if err := d.settle(); err != nil || s.Problem != "" {
		return false, cmp.Or(err, errors.New(s.Problem))
	}
	var events []outbox.Event
	for _, c := range d.sent {
		events = append(events, c.event())
	}
	watcher, due, wakeAfter := s.ReplyTo, s.Deadline, s.Deadline
	switch {
	case s.Finished: // every step was skipped
		watcher, due, wakeAfter = "", o.cfg.Retention, o.cfg.Retention
	case s.Ready:
		// A first step that is local runs in the orchestrator's transaction, not the caller's.
		events = append(events, wakeEvent(s.ReplyTo, ref{p.name, id}, wake{}))
		due, wakeAfter = 0, wakeRepeatAfter
	}
	for i := range events {
		events[i].CorrelationID = cmp.Or(s.Correlation, id)
	}
	state, extension, err := s.marshal()
	if err != nil {
		return false, err
	}
	tag, err := tx.Exec(ctx, o.schema.SQL(`INSERT INTO {schema}.sagas
			(started_at, status_at, due_at, wake_at, version, id, name, status, watcher, state, extension, data)
		VALUES (statement_timestamp(), statement_timestamp(), statement_timestamp() + $1::interval, statement_timestamp() + $2::interval,
			$3, $4, $5, $6, $7, $8::text::json, nullif($9::text, '')::json, $10::text::json) ON CONFLICT DO NOTHING`),
		due+time.Microsecond, wakeAfter+time.Microsecond, p.version, id, p.name, string(s.status()), watcher, state, extension, string(data))
	if err != nil || tag.RowsAffected() == 0 {
		return false, pg.Explain(err)
	}
	return true, outbox.Writer{Schema: string(o.schema)}.Add(ctx, tx, events...)
}
