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

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/pg"
)

// Filter picks the sagas that match all of its fields that are set.
type Filter struct {
	Name, ID string
	Version  int
	Status   Status
}

// Page is a part of the list of sagas. Its After is an [Info.Cursor].
type Page = millrace.Page[string]

// Cursor is the saga's place in a list.
func (i Info) Cursor() string {
	return fmt.Sprintf("%d/%s/%s", i.Since.UnixMicro(), url.PathEscape(i.Name), url.PathEscape(i.ID))
}

// where returns the conditions for a query that runs once for each status, which it names w.
// Its $1 is the statuses to look at, and its $2 the limit.
func (f Filter) where(limit int64) (*pg.Where, error) {
	var statuses []string
	want := Status(strings.ToLower(strings.TrimSpace(string(f.Status))))
	for _, s := range Statuses() {
		if want == "" || want == s {
			statuses = append(statuses, string(s))
		}
	}
	if statuses == nil {
		return nil, fmt.Errorf("saga: %.40q is not a status; they are %v", f.Status, Statuses())
	}
	w := &pg.Where{Args: []any{statuses, limit}}
	key := typed(f.Name, f.ID)
	if key.id == "" {
		w.And("status = w")
	} else {
		// The concatenation keeps the planner from using any index but that of ids.
		w.And("status || '' = w AND id = %s", key.id)
	}
	w.AndIf(key.name != "", "name || '' = %s", key.name)
	w.AndIf(f.Version != 0, "version = %s::bigint", f.Version)
	return w, nil
}

// List returns sagas without their histories and data, the latest to change status first.
func (s *Store) List(ctx context.Context, filter Filter, page Page) ([]Info, error) {
	infos, err := s.listWithHistory(ctx, filter, page)
	for i := range infos {
		infos[i].History = nil
	}
	return infos, err
}

func (s *Store) listWithHistory(ctx context.Context, filter Filter, page Page) ([]Info, error) {
	limit, err := listing.Limit(page.Limit)
	if err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	where, err := filter.where(int64(limit))
	if err != nil {
		return nil, err
	}
	if page.After != "" {
		since, key, ok := parseCursor(page.After)
		if !ok {
			return nil, fmt.Errorf("saga: %.80q is not the Cursor of a saga", page.After)
		}
		where.And("status_at <= %s AND (status_at, id, name) < (%[1]s, %s, %s)", since, key.id, key.name)
	}
	const order = ` ORDER BY status_at DESC, id DESC, name DESC LIMIT $2`
	var infos []Info
	b := s.schema.Snapshot()
	// A plan made while the table was empty would sort every saga of a status.
	b.Queue(`SET LOCAL enable_sort = off`)
	b.Queue(`SELECT `+strings.Replace(recordColumns, "data::text", "NULL::text", 1)+` FROM unnest($1::text[]) w,
		LATERAL (SELECT * FROM {schema}.sagas WHERE `+where.SQL()+order+`) s`+order, where.Args...).Each(func(row pg.Row) error {
		r, err := scanRecord(row)
		if err == nil {
			infos = append(infos, r.info())
		}
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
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
	where, err := filter.where(cmp.Or(max(upTo, 0), math.MaxInt64))
	if err != nil {
		return nil, err
	}
	counts := map[Status]int64{}
	b := s.schema.Snapshot()
	b.Queue(`SELECT w, (SELECT count(*) FROM (SELECT FROM {schema}.sagas WHERE `+where.SQL()+` LIMIT $2) s)
		FROM unnest($1::text[]) w`, where.Args...).Each(func(row pg.Row) error {
		var status string
		var n int64
		err := row.Scan(&status, &n)
		counts[Status(status)] = n
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("saga: count: %w", err)
	}
	return counts, nil
}
