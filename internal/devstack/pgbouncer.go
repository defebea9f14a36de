package devstack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PgBouncer is a pooler in transaction mode, in front of a private server.
type PgBouncer struct {
	// URL is the server's, with the pooler's address.
	URL string

	server *server
}

// Resetting after every transaction makes any reliance on a session fail each
// time, where a busy pooler would make it fail now and then. Of the ignored
// parameters, lib/pq passes on pgx's from a URL that both are given.
const pgBouncerSettings = `[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
server_reset_query = DISCARD ALL
server_reset_query_always = 1
server_round_robin = 1
default_pool_size = 200
max_client_conn = 900
ignore_startup_parameters = extra_float_digits, default_query_exec_mode, default_transaction_isolation
`

// StartPgBouncer needs pgbouncer on PATH. The context bounds only the start.
func StartPgBouncer(ctx context.Context, behind *Postgres) (*PgBouncer, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		return nil, fmt.Errorf("install PgBouncer and put it on PATH (Debian's is in /usr/sbin): %w", err)
	}
	b := &PgBouncer{}
	if b.server, err = newServer("PgBouncer", syscall.SIGKILL); err != nil {
		return nil, err
	}
	if err := b.start(ctx, program, behind); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *PgBouncer) start(ctx context.Context, program string, behind *Postgres) error {
	address, err := url.Parse(behind.URL)
	if err != nil {
		return err
	}
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	address.Host = loopback(ports[0])
	b.URL = address.String()

	password, _ := address.User.Password()
	err = behind.account.own(b.server.dir)
	for name, text := range map[string]string{
		"users":         fmt.Sprintf("%q %q\n", address.User.Username(), password),
		"pgbouncer.ini": fmt.Sprintf(pgBouncerSettings, behind.port, ports[0]),
	} {
		path := filepath.Join(b.server.dir, name)
		err = errors.Join(err, os.WriteFile(path, []byte(text), 0o600), behind.account.own(path))
	}
	if err != nil {
		return fmt.Errorf("configure PgBouncer: %w", err)
	}
	cmd := exec.Command(program, "pgbouncer.ini")
	detach(cmd, behind.account)
	return b.server.start(ctx, cmd, func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, b.URL)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// Close stops the pooler. It may be called again.
func (b *PgBouncer) Close() { b.server.close() }
