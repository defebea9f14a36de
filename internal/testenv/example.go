package testenv

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
)

// ExampleDB is [WholeDB] for an Example, which has no testing.T and panics instead.
func ExampleDB(setup ...string) (_ *pgxpool.Pool, drop func()) {
	ctx, name := context.Background(), uniqueName("example")
	server := must(sharedDatabaseURL())
	check(execOnce(server, "CREATE DATABASE "+pgx.Identifier{name}.Sanitize()+" TEMPLATE template0"))
	pool := must(pgxpool.New(ctx, inDatabase(server, name)))
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	for _, script := range setup {
		must(pool.Exec(ctx, script))
	}
	return pool, func() {
		pool.Close()
		check(execOnce(server, "DROP DATABASE "+pgx.Identifier{name}.Sanitize()+" WITH (FORCE)"))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
