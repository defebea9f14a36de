// Package drain is the former path of [github.com/millrace-go/millrace/drain].
//
// Deprecated: Import github.com/millrace-go/millrace/drain, which has the same API.
package drain

import (
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/drain"
)

// Consumer is [drain.Consumer].
const Consumer = drain.Consumer

type (
	// Config is [drain.Config].
	Config = drain.Config
	// Drain is [drain.Drain].
	Drain = drain.Drain
)

// New is [drain.New].
func New(pool *pgxpool.Pool, cfg Config) (*Drain, error) { return drain.New(pool, cfg) }
