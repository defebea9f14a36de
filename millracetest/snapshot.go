package millracetest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// snapshot is all that a handler could have changed, except sequences, which no
// rollback takes back.
type snapshot struct {
	// tables holds rows by their version, so that a write shows even if it stored
	// what was already there.
	tables  map[string]map[string]string
	records map[string]int64
}

func (e *Env) snapshot() snapshot {
	e.t.Helper()
	ctx := e.t.Context()
	s := snapshot{tables: map[string]map[string]string{}, records: map[string]int64{}}
	rows, _ := e.Pool.Query(ctx, `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
		WHERE schemaname !~ '^pg_' AND schemaname <> 'information_schema'`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(e.t, err)
	var batch pgx.Batch
	for _, table := range tables {
		s.tables[table] = map[string]string{}
		batch.Queue(`SELECT t.xmin::text, t.ctid::text, row_to_json(t.*)::text FROM ONLY ` + table + ` t`).Query(func(rows pgx.Rows) error {
			var writer, place, row string
			_, err := pgx.ForEachRow(rows, []any{&writer, &place, &row}, func() error {
				s.tables[table][writer+place] = row
				return nil
			})
			return err
		})
	}
	require.NoError(e.t, e.Pool.SendBatch(ctx, &batch).Close())

	admin, err := kadm.NewOptClient(kgo.SeedBrokers(e.Brokers...), kgo.DisableClientMetrics())
	require.NoError(e.t, err)
	defer admin.Close()
	offsets, err := admin.ListEndOffsets(ctx)
	require.NoError(e.t, errors.Join(err, offsets.Error()))
	offsets.Each(func(o kadm.ListedOffset) { s.records[o.Topic] += o.Offset })
	return s
}

// changesTo returns a line for each change, or "" if there is none.
func (s snapshot) changesTo(later snapshot) string {
	var lines []string
	for table, rows := range later.tables {
		lines = append(lines, onlyIn(rows, s.tables[table], "table "+table+" has")...)
	}
	for table, rows := range s.tables {
		lines = append(lines, onlyIn(rows, later.tables[table], "table "+table+" no longer has")...)
	}
	for topic, records := range later.records {
		if n := records - s.records[topic]; n > 0 {
			lines = append(lines, fmt.Sprintf("\n  topic %q has %d more records", topic, n))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

const shownRows = 3

func onlyIn(rows, others map[string]string, prefix string) (lines []string) {
	for _, version := range slices.Sorted(maps.Keys(rows)) {
		if _, both := others[version]; !both {
			lines = append(lines, fmt.Sprintf("\n  %s %.200s", prefix, rows[version]))
		}
	}
	if more := len(lines) - shownRows; more > 0 {
		lines = append(lines[:shownRows], fmt.Sprintf("\n  %s …and %d more rows", prefix, more))
	}
	return lines
}
