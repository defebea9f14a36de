package testenv

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
)

// ExampleDB is [WholeDB] for an Example, which has no testing.T and panics instead.
func ExampleDB(setup ...string) (_ *pgxpool.Pool, drop func()) {
	ctx := context.Background()
	address, dropDatabase, err := createDatabase(uniqueName("example"))
	check(err)
	pool := must(pgxpool.New(ctx, address))
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	for _, script := range setup {
		must(pool.Exec(ctx, script))
	}
	return pool, func() {
		pool.Close()
		check(dropDatabase())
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
