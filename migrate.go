package millrace

import (
	"context"
	"embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
)

// DefaultSchema is the PostgreSQL schema used where a config names none.
const DefaultSchema = pg.DefaultSchema

//go:embed migrations/*.sql
var migrations embed.FS

// MigrateConfig says where the tables go. The zero value is ready to use.
type MigrateConfig struct {
	// Schema is the PostgreSQL schema, [DefaultSchema] if empty. Services that
	// share a database each take their own. The name is read in lower case, and Migrate
	// refuses to create it beside a schema that differs from it only in letter case.
	Schema string
}

// Migrate creates Millrace's tables or brings them up to date, in one
// transaction. Every instance of a service may call it as it starts: they take
// turns, and a schema that is up to date needs no right to create anything.
func Migrate(ctx context.Context, pool *pgxpool.Pool, cfg MigrateConfig) error {
	script, err := MigrationSQL(cfg)
	if err != nil {
		return err
	}
	err = pg.WithConn(ctx, pool, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, script)
		return err
	})
	if err != nil {
		return fmt.Errorf("millrace: migrate: %w", err)
	}
	return nil
}

// MigrationSQL returns the script that [Migrate] runs, for those who apply
// schema changes with a tool of their own. It skips what is already applied.
func MigrationSQL(cfg MigrateConfig) (string, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if err != nil {
		return "", fmt.Errorf("millrace: %w", err)
	}
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return "", fmt.Errorf("millrace: list migrations: %w", err)
	}
	var script strings.Builder
	script.WriteString(scriptStart)
	for i, file := range files {
		body, err := migrations.ReadFile("migrations/" + file.Name())
		if err != nil {
			return "", fmt.Errorf("millrace: read migration: %w", err)
		}
		fmt.Fprintf(&script, scriptStep, i+1, file.Name(), body)
	}
	script.WriteString("\nCOMMIT;\n")
	return schema.SQL(script.String()), nil
}

// The lock belongs to the transaction and not to the session, so that the
// script works through PgBouncer. CREATE ... IF NOT EXISTS would demand the
// right to create even when there is nothing to do.
const scriptStart = `BEGIN ISOLATION LEVEL READ COMMITTED;

DO $migration$ BEGIN
PERFORM pg_advisory_xact_lock(hashtext('millrace.migrate'), hashtext('{schema}'));
IF current_setting('server_version_num')::int < 150000 THEN
    RAISE 'Millrace needs PostgreSQL 15 or later, and this is %', current_setting('server_version');
END IF;
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = btrim('{schema}', '"')) THEN
    IF EXISTS (SELECT FROM pg_namespace WHERE lower(nspname) = btrim('{schema}', '"')) THEN
        RAISE 'Millrace reads schema names in lower case, and will not create {schema} beside the existing "%"; '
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
END $migration$;
`

const scriptStep = `
-- %[2]s
DO $migration$ BEGIN
IF EXISTS (SELECT FROM {schema}.millrace_migrations WHERE version = %[1]d) THEN
    RETURN;
END IF;

%[3]s
INSERT INTO {schema}.millrace_migrations (version) VALUES (%[1]d);
END $migration$;
`
