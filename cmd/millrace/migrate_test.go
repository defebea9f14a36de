package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMigrateReadsTheEnvironmentAsTyped(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	env := []string{"DATABASE_URL= " + db.URL + "\r\n", "MILLRACE_SCHEMA=" + strings.ToUpper(db.Schema) + "\r"}
	for range 2 {
		p := start(t, env, "migrate").requireExit(t, 0)
		require.Equal(t, "Schema "+db.Schema+" is up to date.\n", p.stdout.String())
	}
	db.Exec(t, "SELECT {schema}.enqueue('orders', 'placed')")
}

func TestFlagsOverrideTheEnvironment(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	env := []string{"DATABASE_URL=" + deadDatabase, "MILLRACE_SCHEMA=not.valid"}
	start(t, env, "migrate", "--database-url", db.URL, "--schema", db.Schema).requireExit(t, 0)
	db.Exec(t, "SELECT {schema}.enqueue('orders', 'placed')")

	// A script's unset variable must not select some other database.
	start(t, env, "migrate", "--database-url", "", "--schema", db.Schema).requireExit(t, exitUsage)
}

func TestMigratePrintNeedsNoDatabase(t *testing.T) {
	t.Parallel()
	want, err := millrace.MigrationFile(millrace.MigrateConfig{Schema: "orders"}, millrace.ToolPsql, 0)
	require.NoError(t, err)
	require.Equal(t, want, start(t, nil, "migrate", "--print", "--schema", "orders").requireExit(t, 0).stdout.String())
}

func TestMigratePrintsForAToolAndAfterAVersion(t *testing.T) {
	t.Parallel()
	want, err := millrace.MigrationFile(millrace.MigrateConfig{}, millrace.ToolGoose, 8)
	require.NoError(t, err)
	require.Equal(t, want, start(t, nil, "migrate", "--print", "--tool", "Goose", "--after", "0008").requireExit(t, 0).stdout.String())

	start(t, nil, "migrate", "--print", "--tool", "flyway").requireExit(t, exitUsage)
	start(t, nil, "migrate", "--print", "--after", "999").requireExit(t, exitUsage)
	start(t, []string{"DATABASE_URL=" + deadDatabase}, "migrate", "--after", "5").requireExit(t, exitUsage)
}
