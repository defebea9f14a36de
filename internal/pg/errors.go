package pg

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/puddle/v2"
)

// transactionTimeout came with PostgreSQL 17, and pgerrcode has no name for it.
const transactionTimeout = "25P04"

// shutdownClass starts the codes with which the server ends or refuses a session.
const shutdownClass = "57P"

// State returns the SQLSTATE in err, or "". Both pgx and lib/pq supply it.
func State(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// ErrRaced is wrapped by the error of a transaction whose rows another has just written.
var ErrRaced = errors.New("another transaction got there first")

// Conflict reports that a transaction lost to another, as in a deadlock or a serialization
// failure. It may well succeed if it is run again.
func Conflict(err error) bool {
	state := State(err)
	return state == pgerrcode.SerializationFailure || state == pgerrcode.DeadlockDetected ||
		errors.Is(err, ErrRaced) || errors.Is(err, ErrGaveWay)
}

// Unavailable reports an error that is about the server and not the statement:
// a lost connection, a shutdown, a full disk, a server that is read-only, or a
// synchronous standby that does not answer.
func Unavailable(err error) bool {
	if ReadOnly(err) || errors.Is(err, ErrUnconfirmed) {
		return true
	}
	state := State(err)
	switch state {
	case pgerrcode.ProtocolViolation: // what a malformed statement gets, but also PgBouncer's code for everything
		return fatal(err)
	case pgerrcode.DiskFull, pgerrcode.TooManyConnections:
		return true
	}
	return pgerrcode.IsConnectionException(state) || pgerrcode.IsSystemError(state) || strings.HasPrefix(state, shutdownClass)
}

// fatal reports that the error ended its connection, in the words of pgx or of lib/pq.
func fatal(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return cmp.Or(e.SeverityUnlocalized, e.Severity) == "FATAL"
	}
	var e interface{ Fatal() bool }
	return errors.As(err, &e) && e.Fatal()
}

// TimedOut reports that the server gave up on a statement, a lock or a transaction.
func TimedOut(err error) bool {
	switch State(err) {
	case pgerrcode.QueryCanceled, pgerrcode.LockNotAvailable, pgerrcode.IdleInTransactionSessionTimeout, transactionTimeout:
		return true
	}
	return false
}

// Misconfigured reports an error that waiting will not mend: a missing
// migration, database or privilege, or a refused login.
func Misconfigured(err error) bool {
	state := State(err)
	return unmigrated(state) || state == pgerrcode.InsufficientPrivilege || state == pgerrcode.InvalidCatalogName ||
		pgerrcode.IsInvalidAuthorizationSpecification(state) || RefusedParameter(err)
}

// RefusedParameter reports a login that failed for a parameter of the connection string that the server
// does not know, or whose value it does not take.
func RefusedParameter(err error) bool {
	switch State(err) {
	case pgerrcode.UndefinedObject, pgerrcode.InvalidName, pgerrcode.SyntaxError, pgerrcode.InvalidParameterValue, pgerrcode.CantChangeRuntimeParam:
		return fatal(err)
	case pgerrcode.ProtocolViolation: // PgBouncer's words for a name and for a value
		return strings.Contains(err.Error(), "unsupported startup parameter") || strings.Contains(err.Error(), "invalid server parameter")
	}
	return false
}

// Closed reports that the program has closed the pool. database/sql does not
// export its error for that.
func Closed(err error) bool {
	return errors.Is(err, puddle.ErrClosedPool) || err != nil && strings.Contains(err.Error(), "sql: database is closed")
}

func unmigrated(state string) bool {
	return state == pgerrcode.UndefinedTable || state == pgerrcode.InvalidSchemaName || state == pgerrcode.UndefinedFunction
}

// Explain adds the remedy to an error from one of Millrace's own statements.
func Explain(err error) error {
	if unmigrated(State(err)) {
		return fmt.Errorf("%w; call millrace.Migrate for this schema, or run `millrace migrate`, with --schema if it is not the default", err)
	}
	return err
}
