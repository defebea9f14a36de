package admin_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/store"
)

func TestAHandlersReportsDecideItsStateAndItsFindings(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Exec(t, `INSERT INTO {schema}.handlers (id, consumer, topic, group_id, name, stored_as, replayable, started_at)
		VALUES ('h', 'billing', 'orders', 'billing', 'charge', 'charge', true, now() - interval '1 day')`)
	backlog := new(int64(9000))
	for _, c := range []struct {
		report         store.Report
		silent, paused time.Duration
		state          admin.HandlerState
		finding        string
	}{
		{state: admin.HandlerRunning},
		{report: store.Report{Lag: backlog, LagAge: time.Hour}, state: admin.HandlerRunning},
		{report: store.Report{Lag: backlog, LagAge: 5 * time.Minute, Trailing: true}, state: admin.HandlerBehind, finding: "handler-behind problem"},
		{report: store.Report{StalledFor: time.Minute}, state: admin.HandlerRunning},
		{report: store.Report{StalledFor: 2 * time.Minute}, state: admin.HandlerHung, finding: "handler-hung problem"},
		{report: store.Report{BreakerOpenFor: time.Second}, state: admin.HandlerRunning, finding: "handler-failing warning"},
		{report: store.Report{BreakerOpenFor: 2 * time.Minute}, state: admin.HandlerRunning, finding: "handler-failing problem"},
		{silent: time.Minute, state: admin.HandlerStopped},
		{silent: 2 * time.Minute, report: store.Report{Lag: backlog}, state: admin.HandlerGone, finding: "handler-gone problem"},
		{paused: time.Minute, report: store.Report{Pausing: true}, state: admin.HandlerPausing, finding: "handler-paused warning"},
		{paused: time.Hour, report: store.Report{Lag: backlog}, state: admin.HandlerPaused, finding: "handler-paused problem"},
	} {
		report, err := json.Marshal(c.report)
		require.NoError(t, err)
		s.Exec(t, `DELETE FROM {schema}.handler_instances`)
		s.Exec(t, `INSERT INTO {schema}.handler_instances VALUES ('h', 'one', now() - $1::interval, $2)`, c.silent, report)
		s.Exec(t, `UPDATE {schema}.handlers SET paused_at = now() - nullif($1::interval, '0')`, c.paused)
		status := readStatus(t, s)
		require.Equal(t, c.state, status.Handlers[0].State, "%+v", c)
		found := slices.DeleteFunc(checks(status.Trouble()), func(check string) bool { return check == "relay warning" })
		require.Equal(t, c.finding, strings.Join(found, ", "), "%+v", c)
	}
}
