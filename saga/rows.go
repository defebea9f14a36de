package saga

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pg"
)

type ref struct{ name, id string }

// record is a saga's row.
type record struct {
	state
	name     string
	version  int
	statusAt time.Time
	// now is the database's time at readAt, which is by this process's monotonic clock.
	now, readAt time.Time
	// due is as stored, in microseconds from the start.
	due int64
	// found is the state as it was read.
	found state
}

const recordColumns = `name, id, version, started_at, status_at, clock_timestamp(), due_at, state::text, data::text`

func scanRecord(row pg.Row) (*record, error) {
	var r record
	var raw []byte
	var due *time.Time
	if err := row.Scan(&r.name, &r.ID, &r.version, &r.StartedAt, &r.statusAt, &r.now, &due, &raw, &r.Data); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(raw, &r.state); err != nil {
		return nil, fmt.Errorf("read the state of %s %q: %w", r.name, r.ID, err)
	}
	r.readAt = time.Now()
	r.found = r.state
	if due != nil {
		r.due = due.Sub(r.StartedAt).Microseconds()
	}
	return &r, nil
}

// age is the time since the saga started, by the database's clock.
func (r *record) age() time.Duration { return max(r.now.Sub(r.StartedAt)+time.Since(r.readAt), 0) }

// lock returns those of the sagas that exist. Nothing else changes them until the
// transaction ends.
func (s *session) lock(ctx context.Context, refs []ref) (map[ref]*record, error) {
	ids, names := make([]string, len(refs)), make([]string, len(refs))
	for i, r := range refs {
		ids[i], names[i] = r.id, r.name
	}
	records := make(map[ref]*record, len(refs))
	s.queue(`SELECT `+recordColumns+` FROM {schema}.sagas_lock($1::text[], $2::text[])`, ids, names).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			r, err := scanRecord(rows)
			if err != nil {
				return err
			}
			records[ref{r.name, r.ID}] = r
		}
		return rows.Err()
	})
	return records, s.flush(ctx)
}

// missingRetry is how long a saga that waits for its definition rests between wakes.
// They keep coming while some orchestrator has steps of the right names, which may be
// for days if it has moved one of them, so the rest grows with the wait.
func (r *record) missingRetry() time.Duration {
	if r.found.Missing == "" {
		return time.Second
	}
	return min(max(r.now.Sub(r.statusAt)/8, time.Second), 5*time.Minute)
}

// schedule says who is to look at the saga next, and when, as sagas_save takes it.
func (r *record) schedule(retention time.Duration) (watcher string, due int64) {
	switch {
	case r.found.Finished:
		return "", r.due
	case r.Finished:
		return "", (r.age() + retention).Microseconds()
	case r.Missing != "":
		return planID(r.name, r.version, r.Steps), (r.age() + r.missingRetry()).Microseconds()
	case r.hasPendingWork():
		return r.ReplyTo, r.age().Microseconds()
	case r.Deadline > 0:
		return r.ReplyTo, r.Deadline.Microseconds() + 1 // never before it
	default:
		return r.ReplyTo, -1
	}
}

func (s *session) save(records map[ref]*record, retention time.Duration) error {
	if len(records) == 0 {
		return nil
	}
	var ids, names, statuses, watchers, states, datas []string
	var dues []int64
	for _, r := range records {
		raw, err := json.Marshal(&r.state)
		if err != nil {
			return err
		}
		var data string
		if !bytes.Equal(r.Data, r.found.Data) {
			data = string(r.Data)
		}
		watcher, due := r.schedule(retention)
		ids, names, statuses = append(ids, r.ID), append(names, r.name), append(statuses, string(r.status()))
		watchers, dues = append(watchers, watcher), append(dues, due)
		states, datas = append(states, string(raw)), append(datas, data)
	}
	s.queue(`SELECT {schema}.sagas_save($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[], $7::text[])`,
		ids, names, statuses, watchers, dues, states, datas)
	return nil
}
