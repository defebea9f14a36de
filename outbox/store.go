package outbox

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
)

// Store reads and repairs the outbox of a schema. It is safe to use while writers
// and relays run, and needs neither. Package admin is built on it.
type Store struct {
	db     pg.DB
	schema pg.Schema
}

// NewStore returns that of a schema, millrace.DefaultSchema if it is empty.
func NewStore(pool *pgxpool.Pool, schema string) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	parsed, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return &Store{pg.Pgx(pool), parsed}, nil
}

// savedCursor is the cursor's row, found past the old versions that a long snapshot keeps.
const savedCursor = `(SELECT * FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)`
