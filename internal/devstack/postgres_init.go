package devstack

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// initData makes the data directory. initdb takes half a second of CPU time, so its result
// is kept in the user's cache, and later servers start from a copy with a new password.
func (p *Postgres) initData(ctx context.Context, password string) error {
	template, err := p.templatePath()
	if err != nil {
		return p.initdb(ctx, password)
	}
	if p.unpack(template) == nil && p.setPassword(ctx, password) == nil {
		return nil
	}

	// The template is missing or damaged.
	if err := os.RemoveAll(p.dataDir()); err != nil {
		return fmt.Errorf("prepare PostgreSQL's directory: %w", err)
	}
	if err := p.initdb(ctx, password); err != nil {
		return err
	}
	_ = p.pack(template) // without a template, the next server runs initdb too
	return nil
}

func (p *Postgres) dataDir() string { return filepath.Join(p.server.dir, "data") }

// templatePath differs for each build of PostgreSQL, and for each time zone, which initdb records.
func (p *Postgres) templatePath() (string, error) {
	root, err := cacheRoot()
	if err != nil {
		return "", err
	}
	program, err := os.Stat(filepath.Join(p.BinDir, "postgres"))
	if err != nil {
		return "", err
	}
	zone, _ := time.Now().Zone()
	key := sha256.Sum256(fmt.Appendln(nil, p.BinDir, p.Version, program.Size(), program.ModTime().Unix(), zone))
	return filepath.Join(root, fmt.Sprintf("initdb-%x.tar", key[:8])), nil
}

func (p *Postgres) initdb(ctx context.Context, password string) error {
	passwordFile := filepath.Join(p.server.dir, "password")
	if err := errors.Join(os.WriteFile(passwordFile, []byte(password), 0o600), p.account.own(passwordFile)); err != nil {
		return fmt.Errorf("prepare PostgreSQL's directory: %w", err)
	}
	output, err := p.command(ctx, "initdb", "--pgdata=data", "--no-sync", "--username=postgres",
		"--pwfile="+passwordFile, "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C").CombinedOutput()
	if p.account != nil && errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("the user nobody cannot enter %s, so set TMPDIR to a directory open to all: %w", p.server.dir, err)
	}
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", errors.Join(ctx.Err(), err), tail(output))
	}
	return nil
}

// setPassword uses single-user mode, so the server never listens with the template's password.
func (p *Postgres) setPassword(ctx context.Context, password string) error {
	single := p.command(ctx, "postgres", "--single", "-D", "data",
		"-c", "fsync=off", "-c", "shared_buffers=1MB", "-c", "exit_on_error=on", "postgres")
	single.Env = append(os.Environ(), "LC_ALL=C")
	single.Stdin = strings.NewReader("ALTER ROLE postgres PASSWORD '" + password + "'\n")
	return single.Run()
}

// command runs one of PostgreSQL's programs as the server's user, beside the data directory.
func (p *Postgres) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.BinDir, program), args...)
	cmd.Dir = p.server.dir
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that it waits for its own child
	detach(cmd, p.account)
	return cmd
}

// pack saves the data directory. The file appears whole or not at all, so processes may race for it.
func (p *Postgres) pack(template string) error {
	file, err := os.CreateTemp(filepath.Dir(template), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	archive := tar.NewWriter(file)
	if err := errors.Join(archive.AddFS(os.DirFS(p.dataDir())), archive.Close(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), template)
}

// unpack makes the data directory from what pack has saved.
func (p *Postgres) unpack(template string) error {
	file, err := os.Open(template)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := errors.Join(os.Mkdir(p.dataDir(), 0o700), p.account.own(p.dataDir())); err != nil {
		return err
	}

	archive := tar.NewReader(file)
	buffer := make([]byte, 256<<10)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if !filepath.IsLocal(header.Name) {
			return tar.ErrInsecurePath
		}
		path := filepath.Join(p.dataDir(), header.Name)
		if header.Typeflag == tar.TypeDir {
			err = os.Mkdir(path, 0o700)
		} else {
			err = writeFile(path, archive, buffer)
		}
		if err := errors.Join(err, p.account.own(path)); err != nil {
			return err
		}
	}
}

func writeFile(path string, content io.Reader, buffer []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides ReadFrom, which would allocate a buffer for each of a thousand files.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buffer)
	return errors.Join(err, file.Close())
}
