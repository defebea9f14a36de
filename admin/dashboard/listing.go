package dashboard

import (
	"context"
	"maps"
	"net/url"
	"strings"

	"github.com/millrace-go/millrace/internal/display"
)

const (
	pageSize = 50
	// A page's position is found by reading the rows before it, walkRows at a time, and is not known beyond maxWalk.
	walkRows = 500
	maxWalk  = 10_000
)

// source is a list that is read a page at a time.
type source[T any] struct {
	// rows returns those after a cursor, or the first if the cursor is empty.
	rows   func(ctx context.Context, filter url.Values, after string, limit int) ([]T, error)
	cursor func(T) string
	// total returns the number of rows, as it is shown.
	total func(ctx context.Context, filter url.Values) (string, error)
}

// listing is a page of a list.
type listing[T any] struct {
	Rows []T
	// Filter is the parameters that picked them.
	Filter url.Values
	// Position is as in "51–100 of 205".
	Position string
	// First, Previous and Next are addresses, or empty.
	First, Previous, Next string
	// Place is the filter and the cursor as a query, for a repair to come back to.
	Place string
	// restarted: the page that was asked for has no rows, so this is the first.
	restarted bool
}

func (l listing[T]) notice(string) notice {
	if !l.restarted || len(l.Rows) == 0 {
		return notice{}
	}
	return notice{"warn", "The page that you asked for is no longer there, so this is the first."}
}

// read returns the page of a view that the query's "after" names.
func (s source[T]) read(ctx context.Context, view string, filter, query url.Values) (l listing[T], err error) {
	l.Filter, err = s.trimFilter(ctx, filter)
	if err != nil {
		return l, err
	}
	after := query.Get("after")
	rows, err := s.rows(ctx, l.Filter, after, pageSize+1)
	if after != "" && len(rows) == 0 { // its rows have been repaired, or the cursor is damaged
		after, l.restarted = "", true
		rows, err = s.rows(ctx, l.Filter, "", pageSize+1)
	}
	if err != nil || len(rows) == 0 {
		return l, err
	}
	l.Rows = rows[:min(len(rows), pageSize)]
	if len(rows) > pageSize {
		l.Next = link(view, l.Filter, "after", s.cursor(rows[pageSize-1]))
	}
	place := maps.Clone(l.Filter)
	var earlier []string
	known := true
	if after != "" {
		place.Set("after", after)
		earlier, known, err = s.cursorsBefore(ctx, l.Filter, s.cursor(rows[0]))
		if err != nil {
			return l, err
		}
	}
	l.Place = place.Encode()
	total, err := s.total(ctx, l.Filter)
	if !known {
		l.Position, l.First = total+" in all", link(view, l.Filter)
		return l, err
	}
	l.Position = display.Number(len(earlier)+1) + "–" + display.Number(len(earlier)+len(l.Rows)) + " of " + total
	switch {
	case len(earlier) > pageSize:
		l.First, l.Previous = link(view, l.Filter), link(view, l.Filter, "after", earlier[len(earlier)-pageSize-1])
	case len(earlier) > 0:
		l.Previous = link(view, l.Filter)
	}
	return l, err
}

// cursorsBefore returns the cursors of the rows before a row, and whether it came to that row.
func (s source[T]) cursorsBefore(ctx context.Context, filter url.Values, target string) (cursors []string, found bool, _ error) {
	for after := ""; len(cursors) < maxWalk; {
		rows, err := s.rows(ctx, filter, after, walkRows)
		if err != nil || len(rows) == 0 {
			return nil, false, err
		}
		for _, row := range rows {
			after = s.cursor(row)
			if after == target {
				return cursors, true, nil
			}
			cursors = append(cursors, after)
		}
	}
	return nil, false, nil
}

// trimFilter drops the space around a pasted key or handler, unless some row has that space.
func (s source[T]) trimFilter(ctx context.Context, filter url.Values) (url.Values, error) {
	filter = maps.Clone(filter)
	for name := range filter {
		value := filter.Get(name)
		trimmed := strings.TrimSpace(value)
		if trimmed == value || trimmed == "" {
			continue
		}
		rows, err := s.rows(ctx, url.Values{name: {value}}, "", 1)
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			filter.Set(name, trimmed)
		}
	}
	return filter, nil
}

// pick returns those of the named parameters that have a value.
func pick(query url.Values, names ...string) url.Values {
	picked := url.Values{}
	for _, name := range names {
		value := query.Get(name)
		if name != "key" && name != "handler" { // space can be a part of these
			value = strings.TrimSpace(value)
		}
		if value != "" {
			picked.Set(name, value)
		}
	}
	return picked
}
