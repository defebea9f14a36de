package saga

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Filter picks the sagas that match all of its fields that are set.
type Filter struct {
	Name, ID string
	Version  int
	Status   Status
}

// Page is a part of a list. The zero value is the first 100.
type Page struct {
	// After is the [Info.Cursor] of the last saga of the page before.
	After string
	// Limit is at most 1,000.
	Limit int
}

// Cursor is the saga's place in a list.
func (i Info) Cursor() string {
	return fmt.Sprintf("%d/%s/%s", i.Since.UnixMicro(), url.PathEscape(i.Name), url.PathEscape(i.ID))
}

// conditions is a WHERE clause and its arguments.
type conditions struct {
	sql  string
	args []any
}

// and adds a condition, in which each %d stands for the number of an argument.
func (c *conditions) and(set bool, condition string, args ...any) {
	if !set {
		return
	}
	numbers := make([]any, len(args))
	for i, arg := range args {
		c.args = append(c.args, arg)
		numbers[i] = len(c.args)
	}
	c.sql += " AND " + fmt.Sprintf(condition, numbers...)
}

// where returns conditions on the sagas that have the status named w. $1 is the
// statuses to look at, and $2 the limit.
func (f Filter) where(limit int64) (conditions, error) {
	var statuses []string
	want := Status(strings.ToLower(strings.TrimSpace(string(f.Status))))
	for _, s := range Statuses() {
		if want == "" || want == s {
			statuses = append(statuses, string(s))
		}
	}
	if statuses == nil {
		return conditions{}, fmt.Errorf("saga: %.40q is not a status; they are %v", f.Status, Statuses())
	}
	c, key := conditions{"status = w", []any{statuses, limit}}, typed(f.Name, f.ID)
	if key.id != "" {
		c.sql = "status || '' = w" // leaves the planner no index but that of ids
	}
	c.and(key.id != "", "id = $%d", key.id)
	c.and(key.name != "", "name || '' = $%d", key.name)
	c.and(f.Version != 0, "version = $%d::bigint", f.Version)
	return c, nil
}

// List returns sagas without their histories and data, the latest to change status first.
func (s *Store) List(ctx context.Context, filter Filter, page Page) ([]Info, error) {
	if page.Limit < 0 || page.Limit > 1000 {
		return nil, fmt.Errorf("saga: a page's Limit is from 1 to 1000, and this is %d", page.Limit)
	}
	c, err := filter.where(int64(cmp.Or(page.Limit, 100)))
	if err != nil {
		return nil, err
	}
	if page.After != "" {
		since, key, ok := parseCursor(page.After)
		if !ok {
			return nil, fmt.Errorf("saga: %.80q is not the Cursor of a saga", page.After)
		}
		c.and(true, "status_at <= $%d AND (status_at, id, name) < ($%[1]d, $%d, $%d)", since, key.id, key.name)
	}
	const order = ` ORDER BY status_at DESC, id DESC, name DESC LIMIT $2`
	var infos []Info
	b := s.schema.Snapshot()
	// A plan made while the table was empty would sort every saga of a status.
	b.Queue(`SET LOCAL enable_sort = off`)
	b.Queue(`SELECT `+strings.Replace(recordColumns, "data::text", "NULL::text", 1)+` FROM unnest($1::text[]) w,
		LATERAL (SELECT * FROM {schema}.sagas WHERE `+c.sql+order+`) s`+order, c.args...).Each(func(row pg.Row) error {
		r, err := scanRecord(row)
		if err == nil {
			r.History = nil
			infos = append(infos, r.info())
		}
		return err
	})
	if err := b.Commit(ctx, pg.Pgx(s.pool)); err != nil {
		return nil, fmt.Errorf("saga: list: %w", err)
	}
	return infos, nil
}

func parseCursor(cursor string) (since time.Time, key ref, ok bool) {
	parts := strings.Split(strings.TrimSpace(cursor), "/")
	if len(parts) != 3 {
		return since, key, false
	}
	micros, badTime := strconv.ParseInt(parts[0], 10, 64)
	name, badName := url.PathUnescape(parts[1])
	id, badID := url.PathUnescape(parts[2])
	return time.UnixMicro(micros), typed(name, id), cmp.Or(badTime, badName, badID) == nil
}

// Count returns how many sagas of each status match. It stops counting a status at
// upTo, unless that is zero, since its cost grows with the sagas that it reads.
func (s *Store) Count(ctx context.Context, filter Filter, upTo int64) (map[Status]int64, error) {
	c, err := filter.where(cmp.Or(max(upTo, 0), math.MaxInt64))
	if err != nil {
		return nil, err
	}
	counts := map[Status]int64{}
	b := s.schema.Snapshot()
	b.Queue(`SELECT w, (SELECT count(*) FROM (SELECT FROM {schema}.sagas WHERE `+c.sql+` LIMIT $2) s)
		FROM unnest($1::text[]) w`, c.args...).Each(func(row pg.Row) error {
		var status string
		var n int64
		err := row.Scan(&status, &n)
		counts[Status(status)] = n
		return err
	})
	if err := b.Commit(ctx, pg.Pgx(s.pool)); err != nil {
		return nil, fmt.Errorf("saga: count: %w", err)
	}
	return counts, nil
}
