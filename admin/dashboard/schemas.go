package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/admin"
)

const schemaParameter = "schema"

// schema is one of those that a dashboard shows.
type schema struct {
	name    string
	admin   *admin.Admin
	history *history
}

// newSchemas returns the first schema, and then the others by name.
func newSchemas(first *admin.Admin, cfg Config) ([]*schema, error) {
	length := cmp.Or(cfg.History, time.Hour)
	schemas := []*schema{{first.Schema(), first, &history{length: length}}}
	for _, name := range slices.Sorted(maps.Keys(cfg.Others)) {
		switch {
		case cfg.Others[name] == nil:
			return nil, fmt.Errorf("dashboard: the Admin for %q in Others is nil", name)
		case strings.TrimSpace(name) == "" || name == first.Schema():
			return nil, fmt.Errorf("dashboard: a name in Others must not be empty, or be that of the first schema, %q", first.Schema())
		}
		schemas = append(schemas, &schema{name, cfg.Others[name], &history{length: length}})
	}
	return schemas, nil
}

// schemaOf returns the schema that a query names, or the first if it names none. It is nil if there is no such schema.
func (d *Dashboard) schemaOf(query url.Values) *schema {
	name := cmp.Or(query.Get(schemaParameter), d.schemas[0].name)
	i := slices.IndexFunc(d.schemas, func(s *schema) bool { return s.name == name })
	if i < 0 {
		return nil
	}
	return d.schemas[i]
}

// nameInLinks is empty if there is only one schema.
func (d *Dashboard) nameInLinks(s *schema) string {
	if len(d.schemas) == 1 {
		return ""
	}
	return s.name
}

// inSchema makes an address lead to the named schema, or leaves it alone if the name is empty.
func inSchema(name, address string) string {
	if name == "" {
		return address
	}
	return "?" + schemaParameter + "=" + url.QueryEscape(name) + "&" + strings.TrimPrefix(address, "?")
}
