// Package pg holds what Millrace's packages share in talking to PostgreSQL.
package pg

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/millrace-go/millrace/internal/setting"
)

// DefaultSchema is the schema used where a config names none.
const DefaultSchema = "millrace"

// Schema is a checked schema name. It holds no quote of any kind, so it is
// safe both as an identifier and inside a string literal.
type Schema string

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_-]{0,62}$`)

// ParseSchema checks a name from a config. Like PostgreSQL with an unquoted name, it ignores
// letter case. It also ignores the space and quotes that an env file leaves around it.
func ParseSchema(name string) (Schema, error) {
	folded := strings.ToLower(setting.Unquote(name))
	if folded == "" {
		return DefaultSchema, nil
	}
	if !schemaName.MatchString(folded) {
		return "", fmt.Errorf("schema name %q must start with a letter or _ and have at most 63 letters, digits, _ and -", name)
	}
	return Schema(folded), nil
}

// SQL puts the quoted name in place of each {schema} in a statement.
func (s Schema) SQL(statement string) string {
	return strings.ReplaceAll(statement, "{schema}", `"`+string(s)+`"`)
}
