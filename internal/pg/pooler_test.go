package pg_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
)

// A consumer waits out an outage, where any other error goes to the router.
func TestPgBouncersOutageIsToldFromAMalformedStatement(t *testing.T) {
	t.Parallel()
	for err, outage := range map[error]bool{
		&pgconn.PgError{Severity: "FATAL", Code: "08P01", Message: "pgbouncer cannot connect to server"}: true,
		&pq.Error{Severity: "FATAL", Code: "08P01", Message: "query_wait_timeout"}:                       true,
		&pgconn.PgError{Severity: "ERROR", Code: "08P01", Message: "insufficient data left in message"}:  false,
		&pq.Error{Severity: "ERROR", Code: "08P01", Message: "insufficient data left in message"}:        false,
	} {
		require.Equal(t, outage, pg.Unavailable(fmt.Errorf("claim: %w", err)), err.Error())
	}
}

func TestEachOfTheServersTimeoutsIsKnown(t *testing.T) {
	t.Parallel()
	for setting, state := range map[string]string{
		"statement_timeout": "57014", "lock_timeout": "55P03", "idle_in_transaction_session_timeout": "25P03", "transaction_timeout": "25P04",
	} {
		assert.True(t, pg.TimedOut(&pgconn.PgError{Code: state}), setting)
	}
}
