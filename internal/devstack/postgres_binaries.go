package devstack

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	embedded "github.com/fergusstrange/embedded-postgres"
)

const (
	oldestPostgres     = 15
	downloadedPostgres = embedded.V17
)

// Packages often keep the server's programs off PATH.
var postgresPlaces = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/libexec/postgresql*",
	"/usr/local/pgsql/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

// findPostgres prefers what MILLRACE_POSTGRES names (a directory of programs,
// or "download"), then what is installed, then a download.
func findPostgres(ctx context.Context, as *account) (dir, version string, err error) {
	dir = os.Getenv("MILLRACE_POSTGRES")
	if dir == "" {
		for _, dir := range installedPostgres() {
			if version, err := postgresVersion(ctx, dir, as); err == nil {
				return dir, version, nil
			}
		}
	}
	if dir == "" || dir == "download" {
		dir, err = cached(ctx, "postgresql-"+string(downloadedPostgres), downloadPostgres)
		dir = filepath.Join(dir, "bin")
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err == nil {
		version, err = postgresVersion(ctx, dir, as)
	}
	if err != nil {
		return "", "", fmt.Errorf("no usable PostgreSQL (install version %d or later, or set DATABASE_URL): %w", oldestPostgres, err)
	}
	return dir, version, nil
}

func installedPostgres() (dirs []string) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		dirs = append(dirs, filepath.Dir(initdb))
	}
	for _, pattern := range postgresPlaces {
		matches, _ := filepath.Glob(pattern) // fails only on a bad pattern
		slices.Reverse(matches)
		dirs = append(dirs, matches...)
	}
	return dirs
}

var versionOutput = regexp.MustCompile(`\(PostgreSQL\) ((\d+)\S*)`)

// postgresVersion runs the server as its future user, who may be unable to
// reach a copy in root's home.
func postgresVersion(ctx context.Context, dir string, as *account) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version")
	cmd.Dir = "/"
	detach(cmd, as)
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w %s", cmd, err, tail(output))
	}
	match := versionOutput.FindStringSubmatch(string(output))
	if match == nil {
		return "", fmt.Errorf("%s printed no version: %s", cmd, tail(output))
	}
	if major, _ := strconv.Atoi(match[2]); major < oldestPostgres {
		return "", fmt.Errorf("%s has version %s", dir, match[1])
	}
	return match[1], nil
}

// downloadPostgres uses embedded-postgres only to fetch and unpack, since it
// can neither change user nor crash a server. It has no call for that alone,
// so an encoding that initdb refuses stops it before it starts anything.
func downloadPostgres(ctx context.Context, dir, scratch string) error {
	database := embedded.NewDatabase(embedded.DefaultConfig().
		Version(downloadedPostgres).BinariesPath(dir).
		CachePath(scratch).RuntimePath(filepath.Join(scratch, "run")).
		Port(0).Encoding("none").Logger(io.Discard))
	done := make(chan error, 1)
	go func() { done <- database.Start() }()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-done:
		if err != nil && strings.HasPrefix(err.Error(), "unable to init database") {
			return nil
		}
		return err
	}
}
