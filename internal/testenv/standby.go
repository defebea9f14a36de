package testenv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// SetStandby changes synchronous_standby_names on a [PrivateDB]. A name that no standby has
// makes commits wait, as when the standby is cut off, and "" lets them go.
func (db Database) SetStandby(t testing.TB, name string) {
	t.Helper()
	db.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
	db.Exec(t, "SELECT pg_reload_conf()")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var got string
		assert.NoError(c, db.Pool.QueryRow(t.Context(), "SHOW synchronous_standby_names").Scan(&got))
		assert.Equal(c, name, got)
	}, cleanupTimeout, 5*time.Millisecond)
	// It is the checkpointer that tells other processes to wait. It reads its settings
	// before it takes a request, unless both arrive at once.
	db.Exec(t, "CHECKPOINT")
	db.Exec(t, "CHECKPOINT")
}

// CancelStandbyWait waits until a commit is waiting for the standby, and cancels that wait.
func (db Database) CancelStandbyWait(t testing.TB) {
	t.Helper()
	require.Eventually(t, func() bool {
		return db.Int(t, "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") > 0
	}, cleanupTimeout, 5*time.Millisecond, "a commit waits for the standby")
}
