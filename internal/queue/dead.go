package queue

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Filter is inbox.Filter, where its fields are described.
type Filter struct {
	ID                                            int64
	Consumer, Handler, Topic, Key, EventID, Error string
	Before                                        time.Time
	All                                           bool
}

// Select adds to b a query for the dead letters that match, in order, from
// the one after the given seq.
func (f Filter) Select(b *pg.Batch, columns string, after int64, limit int) *pg.Statement {
	through := int64(math.MaxInt64)
	if f.ID != 0 {
		after, through = max(after, f.ID-1), f.ID
	}
	where, args := []string{"due_at IS NULL AND seq > $1 AND seq <= $2"}, []any{after, through, limit}
	and := func(set bool, condition string, arg any) {
		if set {
			args = append(args, arg)
			where = append(where, fmt.Sprintf(condition, len(args)))
		}
	}
	and(f.Consumer != "", "consumer = $%d", pg.Name(strings.TrimSpace(f.Consumer)))
	and(f.Handler != "", "handler = $%d", pg.Name(f.Handler))
	and(f.Topic != "", "topic = $%d", pg.Name(f.Topic))
	and(f.Key != "", "key = $%d", KeyText(f.Key))
	and(f.EventID != "", "event_id = $%d", pg.Name(f.EventID))
	and(f.Error != "", "strpos(lower(error), lower($%d)) > 0", pg.Text(f.Error))
	and(!f.Before.IsZero(), "failed_at < $%d", f.Before)
	return b.Queue(`SELECT `+columns+` FROM {schema}.inbox m WHERE `+strings.Join(where, " AND ")+` ORDER BY seq LIMIT $3`, args...)
}

// KeyText is a key as the inbox's key column has it: itself if it is text of a
// usual length, and otherwise its hash.
func KeyText(key string) string {
	if len(key) <= 1024 && pg.IsText(key) {
		return key
	}
	return pg.Name(key)
}
