package pg

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/slots"
)

// sharing is what all handlers on one pool have in common. It must not refer to the
// pool, which could then never be collected.
type sharing struct {
	slots *slots.Pool[*HandlerTx]
	// watching is set while a call of watch is pending or under way.
	watching atomic.Bool
	// asking is set while the server is being asked about transactions.
	asking atomic.Bool
	// spareUntil is the time since processStart until which connections may be passed on.
	spareUntil atomic.Int64
}

var sharings sync.Map // weak.Pointer to a pool → *sharing

func sharingOf[P any](pool *P, size int) *sharing {
	key := weak.Make(pool)
	stored, known := sharings.LoadOrStore(key, &sharing{slots: slots.New[*HandlerTx](size)})
	if !known {
		runtime.AddCleanup(pool, func(key weak.Pointer[P]) { sharings.Delete(key) }, key)
	}
	shared, _ := stored.(*sharing)
	return shared
}

// Share is one handler's share of a pool's connections. See package slots for the rules.
type Share struct {
	*sharing
	db     DB
	schema Schema
	opts   pgx.TxOptions
	// usual may borrow the pool's last connection, and patient never does.
	usual, patient *slots.User[*HandlerTx]
	// pipelines: a handler's first statement may share a round trip with BEGIN.
	pipelines bool
	beginSQL  string
	// execMode is zero on database/sql.
	execMode pgx.QueryExecMode
	// passesTo is the pool, if its connections may go straight from one transaction to the next.
	passesTo *pgxpool.Pool
	// These are the constants of the same names, which tests change.
	maxPassedFor, quickHold time.Duration
}

// NewShare returns a share for one handler. A *sql.DB must have its limit by now.
func NewShare(db DB, schema Schema, opts pgx.TxOptions) *Share {
	s := &Share{sharing: db.sharing(), db: db, schema: schema, opts: opts, maxPassedFor: maxPassedFor, quickHold: quickHold}
	s.usual, s.patient = s.slots.NewUser(true), s.slots.NewUser(false)
	onPgx, ok := db.(pgxDB)
	if !ok {
		return s
	}
	cfg := onPgx.pool.Config()
	s.execMode = cfg.ConnConfig.DefaultQueryExecMode
	// A tracer that does not know batches would miss a statement that is sent in one.
	_, tracesBatches := cfg.ConnConfig.Tracer.(pgx.BatchTracer)
	s.pipelines, s.beginSQL = cfg.ConnConfig.Tracer == nil || tracesBatches, beginSQL(opts)
	// A hook may set a connection up for one message's context, such as its tenant.
	hooked := cfg.PrepareConn != nil || cfg.BeforeAcquire != nil || cfg.AfterRelease != nil //nolint:staticcheck // pgx still calls it
	// This mode prepares a whole batch before any of it runs. The next handler's statement
	// would be prepared inside this one's transaction, under a role that it may have set.
	describes := s.execMode == pgx.QueryExecModeDescribeExec
	if !hooked && !describes {
		s.passesTo = onPgx.pool
	}
	return s
}

// Connections returns how many connections the pool's handlers can hold between them.
func (s *Share) Connections() int { return s.slots.Ordinary() }

// UsualHold returns how long the handler has lately held a connection.
func (s *Share) UsualHold() time.Duration { return s.usual.UsualHold() }
