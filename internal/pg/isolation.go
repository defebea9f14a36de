package pg

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// ParseIsolation checks a level from a config, which goes into BEGIN as text.
// Empty is the database's default.
func ParseIsolation(level pgx.TxIsoLevel) (pgx.TxOptions, error) {
	switch folded := pgx.TxIsoLevel(strings.ToLower(strings.TrimSpace(string(level)))); folded {
	case "", pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable:
		return pgx.TxOptions{IsoLevel: folded}, nil
	default:
		return pgx.TxOptions{}, fmt.Errorf("the Isolation is %q, and must be read committed, repeatable read or serializable", level)
	}
}
