package millrace

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
)

// PendingMigrations returns the names of the migrations that [Migrate] would apply.
func PendingMigrations(ctx context.Context, pool *pgxpool.Pool, cfg MigrateConfig) ([]string, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("millrace: %w", err)
	}
	var applied []int
	err = pool.QueryRow(ctx, schema.SQL(`SELECT ARRAY(SELECT version FROM {schema}.millrace_migrations)`)).Scan(&applied)
	if err != nil && pg.State(err) != "42P01" { // undefined_table: none is applied
		return nil, fmt.Errorf("millrace: read the applied migrations: %w", err)
	}
	var pending []string
	for i, m := range migrations() {
		if !slices.Contains(applied, i+1) {
			pending = append(pending, m.name)
		}
	}
	return pending, nil
}
