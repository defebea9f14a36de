// Withpgbouncer runs a command with DATABASE_URL set to PgBouncer in transaction
// mode, in front of a private PostgreSQL, and fails if the command does.
// WAL_DATABASE_URL goes around the pooler. EXEC_MODE is pgx's, or cache_describe.
package main

import (
	"cmp"
	"context"
	"net/url"
	"os"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

func main() {
	devstack.Wrap("withpgbouncer", func(ctx context.Context, run func(env ...string) error) error {
		// Only the servers go in memory, where the command may not be allowed to run what it builds.
		ownTempDir := "TMPDIR=" + os.Getenv("TMPDIR")
		testenv.UseMemory()
		server, err := devstack.StartPostgres(ctx, devstack.PostgresConfig{})
		if err != nil {
			return err
		}
		defer server.Close()
		pooler, err := devstack.StartPgBouncer(ctx, server)
		if err != nil {
			return err
		}
		defer pooler.Close()
		mode := url.QueryEscape(cmp.Or(os.Getenv("EXEC_MODE"), "cache_describe"))
		return run(ownTempDir, "DATABASE_URL="+pooler.URL+"&default_query_exec_mode="+mode, "WAL_DATABASE_URL="+server.URL)
	})
}
