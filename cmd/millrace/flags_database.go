package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"
)

type databaseFlag struct{ setting }

func (f *databaseFlag) register(flags *pflag.FlagSet) {
	f.setting.register(flags, "database-url", "DATABASE_URL", "PostgreSQL `URL` or keyword/value string")
}

// pool does not connect until it is used.
func (f *databaseFlag) pool(ctx context.Context) (*pgxpool.Pool, error) {
	if f.value == "" {
		return nil, usagef("no database: give --database-url or set DATABASE_URL ('millrace dev' starts one)")
	}
	cfg, err := databaseConfig("the database URL", f.value)
	if err != nil {
		return nil, err
	}
	return pgxpool.NewWithConfig(ctx, cfg)
}

func databaseConfig(name, url string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil || misread(cfg) {
		return nil, usagef("%s is not valid: %s", name, safeCause(err))
	}
	conn := cfg.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "millrace")
	return cfg, nil
}

// misread reports whether pgx took a part of the credentials, or of a URL with
// an unknown scheme, for something else. Connecting would go to an address
// that nobody meant, and the error would show that part.
func misread(cfg *pgxpool.Config) bool {
	conn := cfg.ConnConfig
	parameters := strings.Join(slices.Collect(maps.Keys(conn.RuntimeParams)), "")
	return strings.Contains(conn.Host+conn.Database, "@") || strings.ContainsAny(parameters, "@:/")
}

// safeCause says why a URL was refused. It leaves out the URL and the detail of
// a syntax error, which can show a password that pgx did not recognise.
func safeCause(err error) string {
	if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parse.ConnString = ""
		_, cause, _ := strings.Cut(parse.Error(), ": ")
		if !strings.HasPrefix(cause, "failed to parse as") {
			return cause
		}
	}
	return "it should start with postgres://, and any @ / ? # % or space in the password must be percent-encoded"
}
