package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/devstack"
)

// poolSize is the same for every side, and for each service of a side.
const poolSize = 24

// stack is what the sides of a run share. Its servers are always private: a run
// writes gigabytes, forces checkpoints, and must know the servers' settings.
type stack struct {
	options
	progress    io.Writer
	description []string

	postgres *devstack.Postgres
	admin    *pgxpool.Pool
	// apache is nil on kfake, of which each trial starts its own.
	apache *devstack.ApacheKafka
	dir    string

	trials   int
	kept     []string
	profiles []string
}

func startStack(ctx context.Context, opts options, progress io.Writer) (*stack, error) {
	s := &stack{options: opts, progress: progress}
	if err := s.start(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stack) start(ctx context.Context) (err error) {
	if s.dir, err = os.MkdirTemp("", "millrace-bench-"); err != nil {
		return err
	}
	fmt.Fprintln(s.progress, "starting PostgreSQL")
	// These keep checkpoints between the timed parts.
	s.postgres, err = devstack.StartPostgres(ctx, devstack.PostgresConfig{Settings: map[string]string{
		"shared_buffers": "1GB", "max_wal_size": "4GB", "checkpoint_timeout": "1h",
	}})
	if err != nil {
		return err
	}
	if s.admin, err = pgxpool.New(ctx, s.postgres.URL); err != nil {
		return err
	}
	var settings string
	err = s.admin.QueryRow(ctx, `SELECT string_agg(name || '=' || current_setting(name), ', ')
		FROM unnest('{fsync,synchronous_commit,wal_level,shared_buffers,max_wal_size,autovacuum}'::text[]) name`).Scan(&settings)
	if err != nil {
		return err
	}
	broker := "kfake in the benchmark's process, with its log in files"
	if s.broker == "apache" {
		broker = "Apache Kafka " + devstack.ApacheKafkaVersion + ", one broker"
		fmt.Fprintln(s.progress, "starting Apache Kafka")
		if s.apache, err = devstack.StartApacheKafka(ctx, devstack.ApacheKafkaConfig{}); err != nil {
			return err
		}
	}
	s.description = []string{
		fmt.Sprintf("Machine: %d cores, %s/%s, %s, with every part on it.", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version()),
		fmt.Sprintf("PostgreSQL %s: %s. Each side has pools of %d connections, and starts after a vacuum and a checkpoint.",
			s.postgres.Version, settings, poolSize),
		"Kafka: " + broker + ". Every producer is idempotent, with acks=all.",
		"Events, unless a name says otherwise: 256 bytes of random text, 2 headers, up to 10,000 keys, one topic of 6 partitions.",
	}
	return s.warmUp(ctx)
}

// warmUp spares the first side the cost of memory that was never touched, and has
// a JVM compile its hot paths.
func (s *stack) warmUp(ctx context.Context) error {
	fmt.Fprintln(s.progress, "warming up")
	sides := []*side{drain("", ourOutbox, standard(400_000))}
	if s.apache != nil {
		sides = append(sides, drain("", stockOutbox, standard(20_000)), consume("", stockConsumer, standard(2_000)))
	}
	for _, side := range sides {
		if _, err := s.try(ctx, side, false); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
	}
	return nil
}

func (s *stack) dropSchema(name string) error {
	_, err := s.admin.Exec(context.Background(), `DROP SCHEMA IF EXISTS `+name+` CASCADE`)
	return err
}

func (s *stack) dropKept() {
	for _, name := range s.kept {
		if err := s.dropSchema(name); err != nil {
			fmt.Fprintf(s.progress, "drop schema %s: %v\n", name, err)
		}
	}
	s.kept = nil
}

func (s *stack) close() {
	if s.apache != nil {
		s.apache.Close()
	}
	if s.admin != nil {
		s.admin.Close()
	}
	if s.postgres != nil {
		s.postgres.Close()
	}
	_ = os.RemoveAll(s.dir) // it holds nothing of worth
}
