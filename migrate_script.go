package millrace

import (
	"embed"
	"fmt"
	"strings"
	"sync"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

// MigrationTool is a program that applies migration files.
type MigrationTool string

const (
	// ToolPsql is for psql, and whatever else opens no transaction. The file has BEGIN and COMMIT.
	ToolPsql MigrationTool = "psql"
	// ToolGoose is for pressly/goose. The file has its annotations, and runs in its transaction.
	ToolGoose MigrationTool = "goose"
	// ToolGolangMigrate is for golang-migrate/migrate. The file is one statement and nothing else.
	ToolGolangMigrate MigrationTool = "golang-migrate"
)

// MigrationFile returns a file for a migration tool, with the migrations that follow
// version after, or with all of them if that is 0. Its first line names the last version in it.
// It skips what is already applied, and applies the rest whole or not at all.
func MigrationFile(cfg MigrateConfig, tool MigrationTool, after int) (string, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if err != nil {
		return "", fmt.Errorf("millrace: %w", err)
	}
	latest := len(migrations())
	if after < 0 || after > latest {
		return "", fmt.Errorf("millrace: there is no version %d; the latest that this release knows is %d", after, latest)
	}
	// A tool does not try again, and golang-migrate wants a person after any failure.
	const tries = 20
	statement := migrationStatement(schema, after, tries)
	heading := fmt.Sprintf("-- Millrace's migrations up to version %d. After an upgrade, print the next with --after %[1]d.\n", latest)
	switch MigrationTool(strings.ToLower(setting.Unquote(string(tool)))) {
	case ToolPsql:
		return heading + "BEGIN ISOLATION LEVEL READ COMMITTED;\n\n" + statement + "\nCOMMIT;\n", nil
	case ToolGoose:
		return heading + "-- +goose Up\n-- +goose StatementBegin\n" + statement + "-- +goose StatementEnd\n", nil
	case ToolGolangMigrate:
		return heading + statement, nil
	}
	return "", fmt.Errorf("millrace: the migration tool is %q, and must be %s, %s or %s", tool, ToolPsql, ToolGoose, ToolGolangMigrate)
}

//go:embed migrations/*.sql
var migrationFiles embed.FS

type migration struct{ name, body string }

// migrations returns every migration, version 1 first. Reading embedded files cannot fail.
var migrations = sync.OnceValue(func() (all []migration) {
	files, _ := migrationFiles.ReadDir("migrations")
	for _, file := range files {
		body, _ := migrationFiles.ReadFile("migrations/" + file.Name())
		all = append(all, migration{file.Name(), string(body)})
	}
	return all
})

// migrationStatement returns one statement, which is atomic whoever runs it and however.
func migrationStatement(schema pg.Schema, after, tries int) string {
	var steps strings.Builder
	for i, m := range migrations()[after:] {
		fmt.Fprintf(&steps, stepTemplate, after+i+1, m.name, m.body)
	}
	return schema.SQL(fmt.Sprintf(statementTemplate, after, tries, steps.String()))
}

// The advisory lock belongs to the transaction and not to the session, so that the
// statement works through PgBouncer. CREATE ... IF NOT EXISTS would demand the
// right to create even when there is nothing to do.
const statementTemplate = `DO $migration$
DECLARE
    callers_lock_timeout text := current_setting('lock_timeout');
BEGIN
PERFORM pg_advisory_xact_lock(hashtext('millrace.migrate'), hashtext('{schema}'));
IF current_setting('server_version_num')::int < 150000 THEN
    RAISE 'Millrace needs PostgreSQL 15 or later, and this is %%', current_setting('server_version');
END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = btrim('{schema}', '"')) THEN
    IF EXISTS (SELECT FROM pg_namespace WHERE lower(nspname) = btrim('{schema}', '"')) THEN
        RAISE 'Millrace reads schema names in lower case, and will not create {schema} beside the existing "%%"; '
            'name another schema, or create {schema} yourself if you want both',
            (SELECT min(nspname) FROM pg_namespace WHERE lower(nspname) = btrim('{schema}', '"'));
    END IF;
    CREATE SCHEMA {schema};
END IF;
IF to_regclass('{schema}.millrace_migrations') IS NULL THEN
    CREATE TABLE {schema}.millrace_migrations (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
END IF;
IF (SELECT coalesce(max(version), 0) FROM {schema}.millrace_migrations) < %[1]d THEN
    RAISE 'this file follows version %[1]d of Millrace''s migrations, which {schema} lacks; apply the earlier file first';
END IF;

FOR migration_try IN 1..%[2]d LOOP BEGIN
-- Everything that uses a table queues behind a wait for its lock, so the wait is short.
-- It is longer behind a vacuum, since autovacuum gives way only after deadlock_timeout.
PERFORM set_config('lock_timeout', (500 + CASE WHEN EXISTS (
    SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.mode = 'ShareUpdateExclusiveLock' AND c.relnamespace = '{schema}'::regnamespace
) THEN least(setting::int, 2000) ELSE 0 END)::text, true) FROM pg_settings WHERE name = 'deadlock_timeout';
%[3]s
EXIT;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    -- This try is rolled back, and its locks are released.
    IF migration_try = %[2]d THEN
        RAISE;
    END IF;
    PERFORM pg_sleep(2);
END; END LOOP;
PERFORM set_config('lock_timeout', callers_lock_timeout, true);
END $migration$;
`

const stepTemplate = `
-- %[2]s
IF NOT EXISTS (SELECT FROM {schema}.millrace_migrations WHERE version = %[1]d) THEN

%[3]s
INSERT INTO {schema}.millrace_migrations (version) VALUES (%[1]d);
END IF;
`
