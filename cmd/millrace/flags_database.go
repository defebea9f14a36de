package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/connect"
)

type databaseFlag struct{ envFlag }

func (f *databaseFlag) register(flags *pflag.FlagSet) {
	f.envFlag.register(flags, "database-url", connect.DatabaseVariable, "PostgreSQL `URL` or keyword/value string")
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
	cfg, err := connect.Database(name, url)
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}
