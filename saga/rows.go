package saga

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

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

const recordColumns = `name, id, version, started_at, status_at, clock_timestamp(), due_at, state::text, extension::text, signals::text, data::text`

// scanRecord reads the recordColumns.
func scanRecord(row pg.Row) (*record, error) {
	var r record
	var raw, extension, signals []byte
	var due *time.Time
	if err := row.Scan(&r.name, &r.ID, &r.version, &r.StartedAt, &r.statusAt, &r.now, &due, &raw, &extension, &signals, &r.Data); err != nil {
		return nil, err
	}
	err := json.Unmarshal(raw, &r.state)
	if extension != nil {
		err = cmp.Or(err, json.Unmarshal(extension, &r.extension))
	}
	if signals != nil {
		err = cmp.Or(err, json.Unmarshal(signals, &r.Signals))
	}
	if err != nil {
		return nil, fmt.Errorf("read the state of %s %q: %w", r.name, r.ID, err)
	}
	r.readAt = time.Now()
	r.found = r.state
	if due != nil {
		r.due = due.Sub(r.StartedAt).Microseconds()
	}
	return &r, nil
}

// marshal returns the state and extension columns. The second is empty for NULL.
func (s *state) marshal() (state, extension string, err error) {
	raw, err := json.Marshal(s)
	if err != nil || !slices.Contains(s.Steps, extendedMark) {
		return string(raw), "", err
	}
	more, err := json.Marshal(&s.extension)
	return string(raw), string(more), err
}

// age is the time since the saga started, by the database's clock.
func (r *record) age() time.Duration { return max(r.now.Sub(r.StartedAt)+time.Since(r.readAt), 0) }

// records are sagas that a transaction has locked.
type records map[ref]*record

// lock returns the statement that reads those of the sagas that exist. Nothing else changes
// them until the transaction ends.
func (rs records) lock(schema pg.Schema, refs []ref) *pg.Statement {
	ids, names := make([]string, len(refs)), make([]string, len(refs))
	for i, r := range refs {
		ids[i], names[i] = r.id, r.name
	}
	lock := statement(schema, `SELECT `+recordColumns+` FROM {schema}.saga_lock($1::text, $2::text)`, ids[0], names[0])
	if len(refs) > 1 {
		lock = statement(schema, `SELECT `+recordColumns+` FROM {schema}.sagas_lock($1::text[], $2::text[])`, ids, names)
	}
	return lock.Each(func(row pg.Row) error {
		r, err := scanRecord(row)
		if err == nil {
			rs[ref{r.name, r.ID}] = r
		}
		return err
	})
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

// schedule says who is to look at the saga next, and when, as saga_store takes it.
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

// save returns the statement that stores them.
func (rs records) save(schema pg.Schema, retention time.Duration) (*pg.Statement, error) {
	texts := func() []string { return make([]string, 0, len(rs)) }
	ids, names, statuses, watchers, states, datas, extensions := texts(), texts(), texts(), texts(), texts(), texts(), texts()
	dues, signals := make([]int64, 0, len(rs)), make([]int64, 0, len(rs))
	for _, r := range rs {
		state, extension, err := r.marshal()
		if err != nil {
			return nil, err
		}
		var data string
		if !bytes.Equal(r.Data, r.found.Data) {
			data = string(r.Data)
		}
		watcher, due := r.schedule(retention)
		ids, names, statuses = append(ids, r.ID), append(names, r.name), append(statuses, string(r.status()))
		watchers, dues = append(watchers, watcher), append(dues, due)
		states, datas = append(states, state), append(datas, data)
		extensions, signals = append(extensions, extension), append(signals, int64(len(r.Signals)))
	}
	if len(rs) == 1 {
		return statement(schema, `SELECT {schema}.saga_store($1::text, $2::text, $3::text, $4::text, $5::bigint, $6::text, $7::text, $8::text, $9::bigint)`,
			ids[0], names[0], statuses[0], watchers[0], dues[0], states[0], datas[0], extensions[0], signals[0]), nil
	}
	return statement(schema, `SELECT count({schema}.saga_store(id, name, status, watcher, due, state, data, extension, signals))
		FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[], $7::text[], $8::text[], $9::bigint[])
			r(id, name, status, watcher, due, state, data, extension, signals)`,
		ids, names, statuses, watchers, dues, states, datas, extensions, signals), nil
}
