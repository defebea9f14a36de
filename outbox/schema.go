package outbox

import (
	"fmt"

	"github.com/millrace-go/millrace/internal/pg"
)

func parseSchema(name string) (pg.Schema, error) {
	schema, err := pg.ParseSchema(name)
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	return schema, nil
}
