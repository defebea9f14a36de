package pg

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5"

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
}

// NewShare returns a share for one handler. A *sql.DB must have its limit by now.
func NewShare(db DB, schema Schema, opts pgx.TxOptions) *Share {
	s := &Share{sharing: db.sharing(), db: db, schema: schema, opts: opts}
	s.usual, s.patient = s.slots.NewUser(true), s.slots.NewUser(false)
	if db, ok := db.(pgxDB); ok {
		// A tracer that does not know batches would miss a statement that is sent in one.
		tracer := db.pool.Config().ConnConfig.Tracer
		_, tracesBatches := tracer.(pgx.BatchTracer)
		s.pipelines = tracer == nil || tracesBatches
	}
	return s
}

// Connections returns how many connections the pool's handlers can hold between them.
func (s *Share) Connections() int { return s.slots.Ordinary() }

// UsualHold returns how long the handler has lately held a connection.
func (s *Share) UsualHold() time.Duration { return s.usual.UsualHold() }
