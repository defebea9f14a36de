package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/scene"
)

func TestHandlersAreSeenAndSteeredFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	require.Contains(t, c.run(0, "consumers"), "No handler is on record")
	c.GoneHandler("reports", "totals")
	require.Regexp(t, `reports +totals +orders +gone +0 +9,000, `, c.run(0, "consumers"))
	require.Contains(t, c.run(exitTrouble, "status --check"), "`millrace consumers forget reports totals`")

	require.Contains(t, c.run(0, "consumers pause reports totals"), "Paused.")
	require.Contains(t, c.run(0, "consumers limit reports totals --rate 2.5 --concurrency 4"), "2.5/s in all, 4 at once")
	require.Contains(t, c.run(1, "consumers limit reports totals --rate -1"), "nothing was changed")
	require.Contains(t, c.run(1, "consumers pause reports total"), "no such handler")
	require.Contains(t, c.run(exitUsage, "consumers replay reports totals"), "--from-start or --since")
	require.Regexp(t, `new ids.*idempotency keys.*Add --yes`, c.run(exitUsage, "consumers replay reports totals --from-start"))
	h := decoded[admin.Handler](c, 0, "consumers show reports totals")
	require.NotZero(t, h.PausedAt)
	require.Nil(t, h.Replay)

	c.run(0, "consumers replay reports totals --since 2h --yes --no-wait")
	c.run(0, "consumers rename reports totals", scene.Hostile)
	shown := c.run(0, "consumers show reports totals")
	require.Regexp(t, `Replay +waiting for an instance`, shown)
	require.NotContains(t, shown, "\x1b")
	require.Zero(t, decoded[admin.Handler](c, 0, "consumers resume reports totals").PausedAt)
	c.run(0, "consumers forget reports", scene.Hostile)
	require.Empty(t, decoded[[]admin.Handler](c, 0, "consumers"))
}
