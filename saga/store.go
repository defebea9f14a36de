package saga

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// The errors of a [Store] wrap these.
var (
	ErrNotFound = errors.New("there is no such saga, or it has been pruned")
	ErrStuck    = errors.New("it is stuck")
	ErrNotStuck = errors.New("it is not stuck")
	ErrTooLate  = errors.New("it is past the point of no return")
)

// Store reads and repairs the sagas of a schema. It needs none of their definitions.
type Store struct {
	db     pg.DB
	schema pg.Schema
}

// NewStore returns the store of a schema, millrace.DefaultSchema if it is empty.
func NewStore(pool *pgxpool.Pool, schema string) (*Store, error) {
	if pool == nil {
		return nil, errors.New("saga: the pool is nil")
	}
	return newStore(pg.Pgx(pool), schema)
}

// NewStoreSQL is [NewStore] on database/sql, with any PostgreSQL driver.
func NewStoreSQL(db *sql.DB, schema string) (*Store, error) {
	if db == nil {
		return nil, errors.New("saga: the database is nil")
	}
	return newStore(pg.Std(db), schema)
}

func newStore(db pg.DB, schema string) (*Store, error) {
	parsed, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	return &Store{db, parsed}, nil
}

// typed cleans a name and an id as a person gave them. Neither has space around it,
// and what is not text matches nothing.
func typed(name, id string) ref {
	return ref{pg.Name(strings.TrimSpace(name)), pg.Name(strings.TrimSpace(id))}
}

func (r ref) wrap(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("saga: %s %q %q: %w", verb, r.name, r.id, err)
}

// Get returns a saga with its history and data.
func (s *Store) Get(ctx context.Context, name, id string) (Info, error) {
	key := typed(name, id)
	var r *record
	b := s.schema.Snapshot()
	b.Queue(`SELECT `+recordColumns+` FROM {schema}.sagas WHERE id = $1 AND name = $2`, key.id, key.name).Each(func(row pg.Row) (err error) {
		r, err = scanRecord(row)
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil || r == nil {
		return Info{}, key.wrap("get", cmp.Or(err, ErrNotFound))
	}
	return r.info(), nil
}

// Wait returns a saga once it has finished, or with [ErrStuck] once it is stuck. If
// ctx ends first, the error comes with the saga as it was last seen.
func (s *Store) Wait(ctx context.Context, name, id string) (last Info, _ error) {
	for began := time.Now(); ; {
		info, err := s.Get(ctx, name, id)
		switch {
		case err != nil:
			return last, err
		case info.Status.Finished():
			return info, nil
		case info.Status == Stuck && !info.Requested:
			return info, typed(name, id).wrap("wait for", fmt.Errorf("%w: %s", ErrStuck, info.Problem))
		}
		// Looking again costs the caller at most an eighth of the wait so far.
		last = info
		if !pause.For(ctx, min(max(time.Since(began)/8, 2*time.Millisecond), time.Second)) {
			return last, typed(name, id).wrap("wait for", ctx.Err())
		}
	}
}

// Unwatched returns since when an unfinished saga has been waiting for an orchestrator
// to look at it, or the zero time if none has. One that runs does so within a second,
// so an old time means that no orchestrator is running with that saga's ReplyTopic.
func (s *Store) Unwatched(ctx context.Context) (time.Time, error) {
	var since time.Time
	b := s.schema.Snapshot()
	// It hops through the index from one reply topic to the next. Other watchers sort before '$'.
	b.Queue(`WITH RECURSIVE hop(watcher, wake_at) AS (
			SELECT '$' COLLATE "C", NULL::timestamptz
			UNION ALL
			SELECT next.* FROM hop, LATERAL (SELECT watcher, wake_at FROM {schema}.sagas
				WHERE watcher > hop.watcher AND wake_at IS NOT NULL ORDER BY watcher, wake_at LIMIT 1) next
		) SELECT wake_at FROM hop WHERE wake_at < now() ORDER BY wake_at LIMIT 1`).Scan(&since)
	if err := b.Commit(ctx, s.db); err != nil {
		return since, fmt.Errorf("saga: look for unwatched sagas: %w", err)
	}
	return since, nil
}

// Abort turns a saga back, and does nothing to one that has turned already. It fails
// with [ErrTooLate] past the pivot. The orchestrator acts on it before anything else
// that happens to the saga, so the saga ends compensated, with one exception: the
// pivot or last step, if it is on its way and has no Undo, may prove to have been done.
func (s *Store) Abort(ctx context.Context, name, id, reason string) error {
	return s.request(ctx, "abort", typed(name, id), func(r *record) error {
		if r.NoReturn {
			return ErrTooLate
		}
		if !r.Back && r.Turn.Kind != Aborted {
			r.Abort = cmp.Or(r.Abort, clipDetail(strings.TrimSpace(reason)), "no reason was given")
			for signal := range r.Takes {
				r.Takes[signal] = false
			}
		}
		return nil
	})
}

// Resume gives a stuck saga a new set of attempts, and fails with [ErrNotStuck] for
// any other.
func (s *Store) Resume(ctx context.Context, name, id string) error {
	return s.request(ctx, "resume", typed(name, id), func(r *record) error {
		if !r.Stuck {
			return fmt.Errorf("%w, but %s", ErrNotStuck, r.status())
		}
		r.Resume = true
		return nil
	})
}

// request locks a saga, has change note a request in it, and stores it.
func (s *Store) request(ctx context.Context, verb string, key ref, change func(*record) error) (err error) {
	defer func() { err = key.wrap(verb, pg.Explain(err)) }()
	tx, err := s.db.Begin(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Close()
	locked := records{}
	if err := tx.Send(ctx, locked.lock(s.schema, []ref{key})); err != nil || locked[key] == nil {
		return cmp.Or(err, ErrNotFound)
	}
	if err := change(locked[key]); err != nil {
		return err
	}
	save, err := locked.save(s.schema, 0)
	if err != nil {
		return err
	}
	return tx.Commit(ctx, save)
}
