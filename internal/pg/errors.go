package pg

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/puddle/v2"
)

// State returns the SQLSTATE in err, or "". Both pgx and lib/pq supply it.
func State(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// Conflict reports a deadlock or a serialization failure: the same transaction
// may well succeed if it is run again.
func Conflict(err error) bool {
	state := State(err)
	return state == "40001" || state == "40P01"
}

// Unavailable reports a SQLSTATE that is about the server and not the statement:
// a lost connection, a shutdown, a full disk, or a primary that became a standby.
func Unavailable(err error) bool {
	state := State(err)
	switch state {
	case "08P01": // protocol_violation: what a malformed statement gets, but also PgBouncer's code for everything
		return fatal(err)
	case "53100", "53300", "25006":
		return true
	}
	return strings.HasPrefix(state, "08") || strings.HasPrefix(state, "57P") || strings.HasPrefix(state, "58")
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
	state := State(err)
	return state == "57014" || state == "55P03" || state == "25P03" || state == "25P04"
}

// Misconfigured reports an error that waiting will not mend: a missing
// migration, database or privilege, or a refused login.
func Misconfigured(err error) bool {
	state := State(err)
	return unmigrated(state) || state == "42501" || state == "3D000" || strings.HasPrefix(state, "28")
}

// Closed reports that the program has closed the pool. database/sql does not
// export its error for that.
func Closed(err error) bool {
	return errors.Is(err, puddle.ErrClosedPool) || err != nil && strings.Contains(err.Error(), "sql: database is closed")
}

func unmigrated(state string) bool { return state == "42P01" || state == "3F000" || state == "42883" }

// Explain adds the remedy to an error from one of Millrace's own statements.
func Explain(err error) error {
	if unmigrated(State(err)) {
		return fmt.Errorf("%w; call millrace.Migrate for this schema, or run `millrace migrate`, with --schema if it is not the default", err)
	}
	return err
}
