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

// savedCursor is the cursor's row, found past the old versions that a long snapshot keeps.
const savedCursor = `(SELECT * FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)`
