package outbox

import (
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
)

// Store reads and repairs the outbox of a schema. It is safe to use while writers
// and relays run, and needs neither. Package admin is built on it.
type Store struct {
	db     pg.DB
	schema pg.Schema
}

// NewStore returns the store of a schema, millrace.DefaultSchema if it is empty.
func NewStore(pool *pgxpool.Pool, schema string) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	parsed, err := parseSchema(schema)
	if err != nil {
		return nil, err
	}
	return &Store{db: pg.Pgx(pool), schema: parsed}, nil
}
