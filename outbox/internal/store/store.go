// Package store holds the queries with which an operator reads and repairs the outbox.
// Package outbox gives users its types.
package store

import (
	"github.com/millrace-go/millrace/internal/pg"
)

// Store reads and repairs the outbox of a schema. It is safe to use while writers
// and relays run, and needs neither. Package admin is built on it.
type Store struct {
	db     pg.DB
	schema pg.Schema
}

// New returns the store of a schema.
func New(db pg.DB, schema pg.Schema) *Store { return &Store{db, schema} }
