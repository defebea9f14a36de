package devstack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Address is the server's host and port.
func (p *Postgres) Address() string { return loopback(p.port) }

// URLAt is URL for reaching the server at another address, such as a proxy's.
func (p *Postgres) URLAt(address string) string {
	u, _ := url.Parse(p.URL) // it was made here
	u.Host = address
	return u.String()
}

// StartStandby starts a copy of the server that streams from it at the given
// address, under the application name "standby". It needs pg_basebackup.
func (p *Postgres) StartStandby(ctx context.Context, primary string) (*Postgres, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	// Often only some of the programs are linked into a directory on PATH.
	program, err := filepath.EvalSymlinks(filepath.Join(p.BinDir, "postgres"))
	if err != nil {
		return nil, err
	}
	s := *p
	s.port, s.URL = ports[0], p.URLAt(loopback(ports[0]))
	if s.server, err = newServer("PostgreSQL", syscall.SIGQUIT); err != nil {
		return nil, err
	}
	backup := exec.CommandContext(ctx, filepath.Join(filepath.Dir(program), "pg_basebackup"), "--pgdata=data", "--no-sync", "--no-manifest",
		"--checkpoint=fast", "--write-recovery-conf", "--dbname="+p.URLAt(primary)+"&application_name=standby")
	backup.Dir = s.server.dir
	detach(backup, p.account)
	if err = p.account.own(s.server.dir); err == nil {
		if output, failure := backup.CombinedOutput(); failure != nil {
			err = fmt.Errorf("pg_basebackup: %w\n%s", errors.Join(ctx.Err(), failure), tail(output))
		} else {
			err = s.Start(ctx)
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return &s, nil
}
