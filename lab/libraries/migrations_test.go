package libraries

import (
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	migratepgx "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/millracetest"
)

var shopSchema = millrace.MigrateConfig{Schema: "shop"}

// tools each apply one file, as the given version of a team's own migrations.
var tools = map[millrace.MigrationTool]func(t *testing.T, url, version, file string) error{
	millrace.ToolGoose: func(t *testing.T, url, version, file string) error {
		provider, err := goose.NewProvider(goose.DialectPostgres, openSQL(t, url), fstest.MapFS{version + "_millrace.sql": {Data: []byte(file)}})
		require.NoError(t, err)
		_, err = provider.Up(t.Context())
		return err
	},
	millrace.ToolGolangMigrate: func(t *testing.T, url, version, file string) error {
		files := fstest.MapFS{"1_earlier.up.sql": {}, version + "_millrace.up.sql": {Data: []byte(file)}}
		if version == "1" {
			delete(files, "1_earlier.up.sql")
		}
		source, err := iofs.New(files, ".")
		require.NoError(t, err)
		database, err := migratepgx.WithInstance(openSQL(t, url), &migratepgx.Config{})
		require.NoError(t, err)
		m, err := migrate.NewWithInstance("iofs", source, "pgx", database)
		require.NoError(t, err)
		defer m.Close()
		return m.Up()
	},
}

func withEachTool(t *testing.T, test func(t *testing.T, env *millracetest.Env, apply func(version string, after int, more string) error)) {
	t.Parallel()
	for tool, run := range tools {
		t.Run(string(tool), func(t *testing.T) {
			t.Parallel()
			env := millracetest.New(t)
			test(t, env, func(version string, after int, more string) error {
				file, err := millrace.MigrationFile(shopSchema, tool, after)
				require.NoError(t, err)
				return run(t, env.URL, version, file+more)
			})
		})
	}
}

func TestAToolAppliesThePrintedFiles(t *testing.T) {
	withEachTool(t, func(t *testing.T, env *millracetest.Env, apply func(string, int, string) error) {
		require.NoError(t, apply("1", 0, ""))
		require.NoError(t, apply("2", 5, ""))
		pending, err := millrace.PendingMigrations(t.Context(), env.Pool, shopSchema)
		require.NoError(t, err)
		require.Empty(t, pending)
		env.Exec(`SELECT shop.enqueue('orders', 'placed')`)
	})
}

func TestAFileThatFailsAfterMillracesPartLeavesNothing(t *testing.T) {
	withEachTool(t, func(t *testing.T, env *millracetest.Env, apply func(string, int, string) error) {
		require.ErrorContains(t, apply("1", 0, "SELECT 1/0;\n"), "division by zero")
		require.Zero(t, env.Int(`SELECT count(*) FROM pg_namespace WHERE nspname = 'shop'`))
	})
}
