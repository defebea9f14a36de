//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
)

const sampleEvery = 5 * time.Second

// Claims are kept for at least an hour and saga steps for a week, so in a soak both
// could only grow. Their rows are given 30 seconds, and Millrace's pruners do the rest.
const shortLives = `
	CREATE FUNCTION expire() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		NEW.expires_at := now() + interval '30 seconds' - TG_ARGV[0]::interval;
		RETURN NEW;
	END $$;
	CREATE TRIGGER expire BEFORE INSERT ON millrace.processed_events FOR EACH ROW EXECUTE FUNCTION expire('0');
	CREATE TRIGGER expire BEFORE INSERT OR UPDATE ON millrace.saga_steps FOR EACH ROW EXECUTE FUNCTION expire('7 days')`

// A series is flat if it grows by no more than a quarter, plus this much for noise.
var slack = map[string]float64{"MiB": 2, "goroutines": 10, "KiB": 256, "ms": 50}

func sampleProcess(ctx context.Context, pool *pgxpool.Pool, name string) {
	m := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for pause.For(ctx, sampleEvery) {
		metrics.Read(m)
		_, err := pool.Exec(ctx, `INSERT INTO samples (name, unit, value)
			VALUES ($1 || ' live heap', 'MiB', $2), ($1 || ' memory', 'MiB', $3), ($1, 'goroutines', $4)`,
			name, float64(m[0].Value.Uint64())/(1<<20), float64(m[1].Value.Uint64()-m[2].Value.Uint64())/(1<<20), runtime.NumGoroutine())
		if err != nil {
			slog.Warn("could not store a sample", "error", err)
		}
	}
}

// runSoak compares the second quarter of the run, when all is warm, with the last.
func (s *system) runSoak(ctx context.Context) error {
	if err := s.exec(ctx, shortLives); err != nil {
		return err
	}
	began, turns := time.Now(), time.Tick(s.soak/8)
	for time.Since(began) < s.soak && pause.For(ctx, sampleEvery) {
		select {
		case <-turns: // so that each quarter has both modes
			leader, err := s.leader(ctx)
			if err != nil {
				return err
			}
			_ = s.freeze(ctx, fault{holds: []string{leader}, lasts: 2 * lease})
		default:
		}
		err := s.exec(ctx, `INSERT INTO samples (name, unit, value)
			SELECT 'table ' || relname, 'KiB', pg_total_relation_size(relid) / 1024 FROM pg_stat_user_tables WHERE schemaname = 'millrace'
			UNION ALL SELECT 'WAL kept by slots', 'MiB', (pg_current_wal_lsn() - restart_lsn) / 1048576 FROM pg_replication_slots`)
		if err != nil {
			return err
		}
	}
	rows, _ := s.db.Query(ctx, `WITH latencies AS (
			SELECT date_bin('5s', at, $1) AS at, percentile_cont('{0.5,0.99}'::float8[]) WITHIN GROUP (ORDER BY extract(epoch FROM at - sent_at) * 1000) AS p
			FROM effects WHERE topic = 'bulk' GROUP BY 1
		), series AS (
			TABLE samples UNION ALL SELECT at, 'latency p50', 'ms', p[1] FROM latencies UNION ALL SELECT at, 'latency p99', 'ms', p[2] FROM latencies
		) SELECT name, unit,
			percentile_cont(0.5) WITHIN GROUP (ORDER BY value) FILTER (WHERE at BETWEEN $1 + $2::interval AND $1 + 2 * $2::interval),
			percentile_cont(0.5) WITHIN GROUP (ORDER BY value) FILTER (WHERE at > $1 + 3 * $2::interval)
		FROM series GROUP BY name, unit ORDER BY unit, name`, began, s.soak/4)
	var name, unit string
	var early, late float64
	var grown []error
	s.say("%-34s %10s %10s", "median of the quarter", "second", "last")
	_, err := pgx.ForEachRow(rows, []any{&name, &unit, &early, &late}, func() error {
		s.say("%-34s %10.1f %10.1f %s", name, early, late, unit)
		if late > 1.25*early+slack[unit] {
			grown = append(grown, fmt.Errorf("%s grew from %.1f to %.1f %s", name, early, late, unit))
		}
		return nil
	})
	return errors.Join(err, errors.Join(grown...), s.judge(ctx))
}
