package devstack

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresConfig adjusts a private server. The zero value is ready to use.
type PostgresConfig struct {
	// Settings are server parameters, such as "synchronous_commit": "off".
	Settings map[string]string
}

// Postgres is a private PostgreSQL server. It keeps fsync on, so that timings
// and crashes are like those of a real one.
type Postgres struct {
	// URL connects as the superuser, with a password made for this server.
	URL string
	// BinDir holds the server's programs. A downloaded build has only initdb,
	// pg_ctl and postgres.
	BinDir string
	// Version is such as "17.5".
	Version string

	server   *server
	account  *account
	port     int
	settings map[string]string
}

// StartPostgres starts a new, empty server whatever DATABASE_URL says. The
// context bounds only the start.
func StartPostgres(ctx context.Context, cfg PostgresConfig) (*Postgres, error) {
	p := &Postgres{settings: map[string]string{
		"listen_addresses":          "127.0.0.1",
		"unix_socket_directories":   "",
		"max_connections":           "300",
		"max_prepared_transactions": "20",
		"max_replication_slots":     "100",
		"max_wal_senders":           "100",
		"wal_level":                 "logical",
	}}
	maps.Copy(p.settings, cfg.Settings)

	var err error
	if p.account, err = postgresAccount(); err != nil {
		return nil, err
	}
	if p.BinDir, p.Version, err = findPostgres(ctx, p.account); err != nil {
		return nil, err
	}
	if p.server, err = newServer("PostgreSQL", syscall.SIGQUIT); err != nil {
		return nil, err
	}
	if err = p.create(ctx); err == nil {
		err = p.Start(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Postgres) create(ctx context.Context) error {
	if err := p.account.own(p.server.dir); err != nil {
		return fmt.Errorf("prepare PostgreSQL's directory: %w", err)
	}
	password := rand.Text()
	if err := p.initData(ctx, password); err != nil {
		return err
	}

	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	p.port = ports[0]
	p.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, loopback(p.port))
	return nil
}

// Start brings a stopped server back at the same URL, with its data.
func (p *Postgres) Start(ctx context.Context) error {
	args := []string{"-D", "data", "-p", strconv.Itoa(p.port)}
	for name, value := range p.settings {
		args = append(args, "-c", name+"="+value)
	}
	cmd := exec.Command(filepath.Join(p.BinDir, "postgres"), args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C") // without a valid locale it does not start on macOS
	detach(cmd, p.account)
	return p.server.start(ctx, cmd, func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, p.URL)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// Process returns the running server's main process, to measure it.
func (p *Postgres) Process() *os.Process { return p.server.process }

// Stop ends all connections and shuts the server down cleanly.
func (p *Postgres) Stop(ctx context.Context) error { return p.server.stop(ctx, syscall.SIGINT) }

// Restart is a clean Stop and a Start.
func (p *Postgres) Restart(ctx context.Context) error {
	if err := p.Stop(ctx); err != nil {
		return err
	}
	return p.Start(ctx)
}

// Crash stops the server without a checkpoint and starts it again. Recovery
// empties unlogged tables and loses commits that were not yet written.
func (p *Postgres) Crash(ctx context.Context) error {
	if err := p.server.stop(ctx, syscall.SIGQUIT); err != nil {
		return err
	}
	return p.Start(ctx)
}

// Close stops the server and deletes its data. It may be called again.
func (p *Postgres) Close() { p.server.close() }
