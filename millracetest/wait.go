package millracetest

import (
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// WaitFor calls done until it returns true. It does so on the test's goroutine, so
// done may use the Env's methods. After [Env.Patience] it ends the test, and says which
// events are unsent and which messages have failed, with their errors.
func (e *Env) WaitFor(done func() bool) {
	e.t.Helper()
	e.checkPatience()
	for deadline := time.Now().Add(e.Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			e.t.Fatalf("millracetest: WaitFor gave up after %v:\n  %s", e.Patience, strings.Join(e.holdUps(), "\n  "))
		}
	}
}

func (e *Env) holdUps() []string {
	e.t.Helper()
	rows, _ := e.Pool.Query(e.t.Context(), `
		SELECT format('topic "%s" has %s unsent events: %s', topic, count(*), coalesce(min(error), 'is a relay running? StartRelay starts one'))
		FROM millrace.outbox_pending GROUP BY topic
		UNION ALL
		(SELECT format('handler "%s" %s event "%s" of key "%s" after %s attempts: %s', handler,
			CASE WHEN due_at IS NULL THEN 'gave up on' ELSE 'is retrying' END, event_id, key, attempts, error)
		FROM millrace.inbox WHERE error IS NOT NULL ORDER BY seq LIMIT 10)`)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(e.t, err)
	if len(lines) == 0 {
		return []string{"no event is unsent, and the inbox has no failed message; is the router running, with a handler on the topic? Give it a logger to see its errors"}
	}
	return lines
}
