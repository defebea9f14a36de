package testenv

import (
	"context"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/pg"
)

const cleanupTimeout = 30 * time.Second

// Database is a schema that belongs to one test.
type Database struct {
	// Pool has at most 16 connections, and the server's own search_path.
	Pool   *pgxpool.Pool
	Schema string
	URL    string
}

// DirectURL is URL, or the way around the pooler that DATABASE_URL may name.
func (db Database) DirectURL() string {
	if direct := os.Getenv("WAL_DATABASE_URL"); direct != "" && db.URL == devstack.EnvDatabaseURL() {
		return direct
	}
	return db.URL
}

// Direct returns the schema by way of DirectURL, for a test that needs a session.
func (db Database) Direct(t testing.TB) Database {
	t.Helper()
	return Database{Pool: Connect(t, db.DirectURL()), Schema: db.Schema, URL: db.DirectURL()}
}

// PID returns the server's process for a transaction. The one that the driver knows
// may be a pooler's invention.
func PID(t testing.TB, tx pgx.Tx) (pid int) {
	t.Helper()
	require.NoError(t, tx.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
	return pid
}

var sharedDatabaseURL = sync.OnceValues(func() (string, error) {
	if given := devstack.EnvDatabaseURL(); given != "" {
		return given, nil
	}
	server, err := devstack.StartPostgres(context.Background(), devstack.PostgresConfig{})
	if err != nil {
		return "", err
	}
	stopAtExit(server.Close)
	return server.URL, nil
})

// setUpPool makes and drops the tests' schemas. Its connections have PostgreSQL's catalog
// cached, which makes that work a third cheaper than on new ones.
var setUpPool = sync.OnceValues(func() (*pgxpool.Pool, error) {
	server, err := sharedDatabaseURL()
	if err != nil {
		return nil, err
	}
	pool, err := newPool(server)
	if err != nil {
		return nil, err
	}
	stopAtExit(pool.Close)
	return pool, nil
})

// DB returns a new, migrated schema on the server that the package's tests
// share, which is DATABASE_URL if that is set. It is dropped when the test ends.
func DB(t testing.TB) Database {
	t.Helper()
	db := EmptyDB(t)
	pool, err := setUpPool()
	require.NoError(t, err)
	require.NoError(t, millrace.Migrate(t.Context(), pool, millrace.MigrateConfig{Schema: db.Schema}))
	return db
}

// EmptyDB is like [DB], but its schema does not exist yet.
func EmptyDB(t testing.TB) Database {
	t.Helper()
	requireMain(t)
	server, err := sharedDatabaseURL()
	require.NoError(t, err)
	pool, err := setUpPool()
	require.NoError(t, err)
	db := Database{Schema: Name(t), URL: server}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
		defer cancel()
		_, err := pool.Exec(ctx, db.SQL("DROP SCHEMA IF EXISTS {schema} CASCADE"))
		assert.NoError(t, err, "drop the test's schema")
	})
	db.Pool = Connect(t, server)
	return db
}

// WholeDB returns the default schema, migrated, in a new database on the shared
// server. It works without [Main].
func WholeDB(t testing.TB) Database {
	t.Helper()
	return wholeDB(t)
}

// EncodedDB is like [WholeDB], in an encoding such as LATIN1.
func EncodedDB(t testing.TB, encoding string) Database {
	t.Helper()
	return wholeDB(t, "LOCALE 'C' ENCODING '"+encoding+"'")
}

func wholeDB(t testing.TB, options ...string) Database {
	t.Helper()
	name := Name(t)
	address, drop, err := createDatabase(name, options...)
	require.NoError(t, err, "create the test's database, which takes a role with CREATEDB")
	t.Cleanup(func() { assert.NoError(t, drop(), "drop the test's database") })
	db := Database{Schema: millrace.DefaultSchema, URL: address}
	db.Pool = Connect(t, db.URL)
	require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT WHERE current_database() = $1", name).Scan(), "reach the test's database")
	db.migrate(t)
	return db
}

// createDatabase makes an empty database on the shared server.
func createDatabase(name string, options ...string) (address string, drop func() error, err error) {
	server, err := sharedDatabaseURL()
	if err != nil {
		return "", nil, err
	}
	quoted := pgx.Identifier{name}.Sanitize()
	drop = func() error { return execOnce(server, "DROP DATABASE "+quoted+" WITH (FORCE)") }
	// Nobody can be connected to template0, which would make the copy fail.
	return inDatabase(server, name), drop, execOnce(server, "CREATE DATABASE "+quoted+" TEMPLATE template0 "+strings.Join(options, " "))
}

// inDatabase takes a URL, or keywords and values, of which the last one wins.
func inDatabase(server, name string) string {
	address, err := url.Parse(server)
	if err != nil || !strings.HasPrefix(address.Scheme, "postgres") {
		return server + " dbname=" + name
	}
	if query := address.Query(); query.Has("dbname") {
		query.Del("dbname")
		address.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	}
	address.Path = "/" + name
	return address.String()
}

// PrivateDB returns a migrated schema on a server that the test may stop or
// crash. At most one config may be given.
func PrivateDB(t testing.TB, cfg ...devstack.PostgresConfig) (Database, *devstack.Postgres) {
	t.Helper()
	require.LessOrEqual(t, len(cfg), 1, "PrivateDB takes at most one config")
	server, err := devstack.StartPostgres(t.Context(), append(cfg, devstack.PostgresConfig{})[0])
	require.NoError(t, err)
	t.Cleanup(server.Close)
	db := Database{Pool: Connect(t, server.URL), Schema: Name(t), URL: server.URL}
	db.migrate(t)
	return db, server
}

// SQL puts the schema's quoted name in place of each {schema}.
func (db Database) SQL(statement string) string { return pg.Schema(db.Schema).SQL(statement) }

// Exec runs a statement, in which {schema} may appear, or fails the test.
func (db Database) Exec(t testing.TB, statement string, args ...any) {
	t.Helper()
	_, err := db.Pool.Exec(context.Background(), db.SQL(statement), args...) // t.Context has ended in a cleanup
	require.NoError(t, err, statement)
}

// Int returns the one number that a query selects, or fails the test.
func (db Database) Int(t testing.TB, query string, args ...any) int64 {
	t.Helper()
	var n int64
	require.NoError(t, db.Pool.QueryRow(context.Background(), db.SQL(query), args...).Scan(&n), query)
	return n
}

func (db Database) migrate(t testing.TB) {
	t.Helper()
	require.NoError(t, millrace.Migrate(t.Context(), db.Pool, millrace.MigrateConfig{Schema: db.Schema}))
}

// execOnce leaves no connection or goroutine behind, so it suits tests that have no [Main].
func execOnce(server, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	cfg, err := pgxpool.ParseConfig(server)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// Connect returns a pool of 16 connections that is closed when the test ends.
func Connect(t testing.TB, databaseURL string) *pgxpool.Pool {
	t.Helper()
	pool, err := newPool(databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() {
		// Close waits for ever on a transaction that a failed test left open.
		closed := make(chan struct{})
		go func() {
			pool.Close()
			close(closed)
		}()
		select {
		case <-closed:
		case <-time.After(cleanupTimeout):
			t.Errorf("the test ended with %d connections in use: end its transactions", pool.Stat().AcquiredConns())
		}
	})
	return pool
}

func newPool(databaseURL string) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = 16
	return pgxpool.NewWithConfig(context.Background(), cfg)
}
