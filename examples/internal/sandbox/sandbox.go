// Package sandbox gives one run of an example a schema and topics of its own, so
// that it can share a database and a broker with anything else. A service needs
// none of this.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
)

// Address is how a process finds a sandbox.
type Address struct {
	DatabaseURL string
	Brokers     []string
	// Schema is new for each run, and also starts the name of each topic and group.
	Schema string
}

// Name returns the run's own name for a topic or a consumer group.
func (a Address) Name(name string) string { return a.Schema + "." + name }

// Connect returns a pool in which unqualified tables are the run's own.
func (a Address) Connect(ctx context.Context, connections int32) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(a.DatabaseURL)
	if err != nil {
		return nil, fmt.Errorf("DATABASE_URL: %w", err)
	}
	cfg.MaxConns, cfg.ConnConfig.RuntimeParams["search_path"] = connections, a.Schema
	return pgxpool.NewWithConfig(ctx, cfg)
}

// Sandbox is a migrated schema and a set of empty topics.
type Sandbox struct {
	Address
	Pool *pgxpool.Pool

	stack  *devstack.Stack
	topics []string
}

const partitions = 3

// Open uses DATABASE_URL and KAFKA_BROKERS, or starts private servers in their place.
func Open(ctx context.Context, example string, topics ...string) (_ *Sandbox, err error) {
	stack, err := devstack.Start(ctx, devstack.Config{})
	if err != nil {
		return nil, err
	}
	s := &Sandbox{stack: stack, Address: Address{stack.DatabaseURL, stack.Brokers, example + "_" + strings.ToLower(rand.Text()[:10])}}
	if s.Pool, err = s.Connect(ctx, 8); err == nil {
		if err = millrace.Migrate(ctx, s.Pool, millrace.MigrateConfig{Schema: s.Schema}); err != nil {
			s.Pool.Close()
		}
	}
	if err != nil {
		stack.Close()
		return nil, err
	}
	for _, topic := range topics {
		s.topics = append(s.topics, s.Name(topic))
	}
	if err := devstack.CreateTopics(ctx, s.Brokers, partitions, s.topics...); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// String says what is in use.
func (s *Sandbox) String() string {
	return fmt.Sprintf("%s\nThis run:   schema %s and topics %s, removed at the end", s.stack, s.Schema, s.Name("*"))
}

// Records counts what has been written to the run's topics.
func (s *Sandbox) Records(ctx context.Context) (n int64, _ error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(s.Brokers...))
	if err != nil {
		return 0, err
	}
	defer admin.Close()
	ends, err := admin.ListEndOffsets(ctx, s.topics...)
	ends.Each(func(end kadm.ListedOffset) { n += end.Offset })
	return n, errors.Join(err, ends.Error())
}

// Close removes the run's schema, topics and groups, and stops private servers.
func (s *Sandbox) Close() {
	defer s.stack.Close()
	defer s.Pool.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, err := s.Pool.Exec(ctx, `DROP SCHEMA `+s.Schema+` CASCADE`)
	if err := errors.Join(err, s.cleanBroker(ctx)); err != nil {
		slog.Warn("could not remove all of this run's schema and topics", "name", s.Schema, "error", err)
	}
}

func (s *Sandbox) cleanBroker(ctx context.Context) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(s.Brokers...))
	if err != nil {
		return err
	}
	defer admin.Close()
	deleted, err := admin.DeleteTopics(ctx, s.topics...)
	if err := errors.Join(err, deleted.Error()); err != nil {
		return err
	}
	groups, err := admin.ListGroups(ctx)
	for group := range groups {
		if strings.HasPrefix(group, s.Name("")) {
			// One that still lists a killed member is refused, and expires by itself.
			_, _ = admin.DeleteGroup(ctx, group)
		}
	}
	return err
}
