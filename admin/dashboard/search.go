package dashboard

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/millrace-go/millrace/admin"
)

// searchResult has a trail for each schema, with that of the page first.
type searchResult struct{ Trails []schemaTrail }

type schemaTrail struct {
	admin.Trail
	// Schema is empty if the dashboard has only one.
	Schema string
}

func showSearch(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	before, err := number(query, "from")
	if err != nil || strings.TrimSpace(query.Get("q")) == "" {
		return page{template: "search", Title: "Search"}, err
	}
	others := slices.DeleteFunc(slices.Clone(d.schemas), func(s *schema) bool { return s == d.schema })
	schemas := append([]*schema{d.schema}, others...)
	var admins []*admin.Admin
	for _, s := range schemas {
		admins = append(admins, s.admin)
	}
	trails, err := admin.FindAcross(ctx, admin.Query{Text: query.Get("q"), Before: before}, admins...)
	var result searchResult
	for i, trail := range trails {
		result.Trails = append(result.Trails, schemaTrail{trail, d.nameInLinks(schemas[i])})
	}
	return page{"search", "Search", true, result}, err
}

// Empty reports that nothing was found in any schema.
func (r searchResult) Empty() bool {
	return !slices.ContainsFunc(r.Trails, func(t schemaTrail) bool { return !t.Empty() })
}

// outcome is what became of an event at one consumer.
type outcome struct{ State, Consumer string }

// Outcomes returns what became of an event at the consumers of every schema.
func (r searchResult) Outcomes(eventID string) (outcomes []outcome) {
	add := func(id, state, consumer string) {
		if id == eventID && !slices.Contains(outcomes, outcome{state, consumer}) {
			outcomes = append(outcomes, outcome{state, consumer})
		}
	}
	for _, t := range r.Trails {
		for _, h := range t.Handled {
			add(h.EventID, "handled", h.Consumer)
		}
		for _, m := range t.Stored {
			add(m.EventID, m.State(), m.Consumer)
		}
		for _, d := range t.Discarded {
			add(d.EventID, "discarded", d.Consumer)
		}
	}
	return outcomes
}
