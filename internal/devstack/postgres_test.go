package devstack_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

// With this variable set, the test binary is a program that holds a server.
const holdServer = "DEVSTACK_TEST_HOLD_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(holdServer) == "" {
		testenv.Main(m)
	}
	server, err := devstack.StartPostgres(context.Background(), devstack.PostgresConfig{})
	if err != nil {
		panic(err)
	}
	fmt.Println(server.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
	server.Close()
}

func query(t *testing.T, databaseURL, sql string) (value string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	require.NoError(t, conn.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func gone(databaseURL, dataDir string) bool {
	parsed, _ := url.Parse(databaseURL)
	if conn, err := net.Dial("tcp", parsed.Host); err == nil {
		conn.Close()
		return false
	}
	_, err := os.Stat(dataDir)
	return os.IsNotExist(err)
}

func TestPostgresIsDurableAndPrivate(t *testing.T) {
	t.Parallel()
	_, server := testenv.PrivateDB(t)
	for setting, want := range map[string]string{
		"fsync": "on", "wal_level": "logical", "server_encoding": "UTF8",
		"listen_addresses": "127.0.0.1", "unix_socket_directories": "",
	} {
		require.Equal(t, want, query(t, server.URL, "SHOW "+setting), setting)
	}

	wrong, err := url.Parse(server.URL)
	require.NoError(t, err)
	wrong.User = url.UserPassword("postgres", "postgres")
	_, err = pgx.Connect(t.Context(), wrong.String())
	require.ErrorContains(t, err, "password authentication failed")
}

func TestPostgresRestartsCrashesAndCloses(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db, server := testenv.PrivateDB(t)
	db.Exec(t, "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	const counts = "SELECT format('%s %s', (SELECT count(*) FROM logged), (SELECT count(*) FROM unlogged))"
	require.ErrorContains(t, server.Start(ctx), "already running")

	require.NoError(t, server.Restart(ctx))
	require.Equal(t, "1 1", query(t, server.URL, counts))

	require.NoError(t, server.Crash(ctx))
	require.Equal(t, "1 0", query(t, server.URL, counts), "only recovery empties an unlogged table")

	require.NoError(t, server.Stop(ctx))
	_, err := pgx.Connect(ctx, server.URL)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.NoError(t, server.Start(ctx))

	dataDir := query(t, server.URL, "SHOW data_directory")
	server.Close()
	require.True(t, gone(server.URL, dataDir))
	require.ErrorContains(t, server.Start(ctx), "closed")
}

func TestPostgresSaysWhyItDidNotStart(t *testing.T) {
	t.Parallel()
	_, err := devstack.StartPostgres(t.Context(), devstack.PostgresConfig{Settings: map[string]string{"no_such": "1"}})
	require.ErrorContains(t, err, `unrecognized configuration parameter "no_such"`)
}

func TestPostgresEndsWithItsProgram(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			self, err := os.Executable()
			require.NoError(t, err)
			program := exec.CommandContext(t.Context(), self)
			program.Env = append(os.Environ(), holdServer+"=1")
			program.Stderr = t.Output()
			_, err = program.StdinPipe()
			require.NoError(t, err)
			stdout, err := program.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, program.Start())
			line, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			databaseURL := strings.TrimSpace(line)
			dataDir := query(t, databaseURL, "SHOW data_directory")

			require.NoError(t, program.Process.Signal(signal))
			require.Error(t, program.Wait())
			require.Eventually(t, func() bool { return gone(databaseURL, dataDir) }, 30*time.Second, 20*time.Millisecond)
		})
	}
}

func TestServersFromOneTemplateDoNotShareAPassword(t *testing.T) {
	t.Parallel()
	_, first := testenv.PrivateDB(t)
	_, second := testenv.PrivateDB(t)
	const verifier = "SELECT rolpassword FROM pg_authid WHERE rolname = 'postgres'"
	require.NotEqual(t, query(t, first.URL, verifier), query(t, second.URL, verifier))
	_, err := pgx.Connect(t.Context(), first.URLAt(second.Address()))
	require.ErrorContains(t, err, "password authentication failed")
}
