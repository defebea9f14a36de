//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/lab/chaos/check"
	"github.com/millrace-go/millrace/lab/chaos/proxy"
	"github.com/millrace-go/millrace/outbox"
)

// orchestrator is the process that runs the express sagas. Only its own fault stops it.
const orchestrator = "orchestrator"

// alwaysWrites keeps a read-only spell from the sessions that are not Millrace's to heal.
const alwaysWrites = "&default_transaction_read_only=off"

var (
	writers   = []string{"writer-1", "writer-2"}
	relays    = []string{"relay-poll", "relay-wal"}
	consumers = []string{"consumer-1", "consumer-2", "consumer-3"}
)

// system is everything that a run starts. Its servers are always private.
type system struct {
	options
	started time.Time
	fail    context.CancelCauseFunc
	// out takes the faults and the verdict.
	out io.Writer

	postgres *devstack.Postgres
	kafka    []*devstack.ApacheKafka
	// toPostgres is for db alone, and only follows promotions. All Kafka clients share
	// toKafka, which has a proxy for each broker.
	toPostgres *proxy.Proxy
	toKafka    []*proxy.Proxy
	db         *pgxpool.Pool
	admin      *kadm.Client
	processes  map[string]*process
	dependency dependency
	closers    []func()

	mu     sync.Mutex
	spells []check.Spell
	// givenUp counts the dead letters that the dependency's outages left.
	givenUp int
	// crashes and lateBatches count those faults, which hold the broker.
	crashes, lateBatches int
}

func (s *system) say(format string, args ...any) {
	fmt.Fprintf(s.out, "%6.1fs  %s\n", time.Since(s.started).Seconds(), fmt.Sprintf(format, args...))
}

func (s *system) proxy(target string) (*proxy.Proxy, error) {
	p, err := proxy.Start(target)
	if err == nil {
		s.closers = append(s.closers, p.Close)
	}
	return p, err
}

func (s *system) startPostgres(ctx context.Context) (err error) {
	s.postgres, err = devstack.StartPostgres(ctx, devstack.PostgresConfig{Settings: map[string]string{
		"shared_buffers": "256MB", "wal_keep_size": "256MB",
		"max_wal_size": "256MB", // keeps recovery short
	}})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { s.postgres.Close() })
	if s.toPostgres, err = s.proxy(s.postgres.Address()); err != nil {
		return err
	}
	if s.db, err = pgxpool.New(ctx, s.postgres.URLAt(s.toPostgres.Address())+alwaysWrites+"&pool_max_conns=8"); err != nil {
		return err
	}
	s.closers = append(s.closers, s.db.Close)
	if err := millrace.Migrate(ctx, s.db, millrace.MigrateConfig{}); err != nil {
		return err
	}
	return s.exec(ctx, tables)
}

func (s *system) startProcesses() error {
	s.processes = map[string]*process{}
	service := httptest.NewServer(&s.dependency)
	s.closers = append(s.closers, service.Close)
	names := slices.Concat(everyProcess, []string{orchestrator})
	for i, name := range names {
		role, variant, _ := strings.Cut(name, "-")
		p := &process{fail: s.fail, part: part{
			Name: name, Role: role, Mode: outbox.Mode(variant), Brokers: s.kafkaAddresses(),
			Seed: s.seed + uint64(i)<<32, Rate: s.rate / len(writers), Soak: s.soak > 0, DependencyURL: service.URL,
		}}
		var err error
		if p.proxy, err = s.proxy(s.postgres.Address()); err != nil {
			return err
		}
		if p.log, err = os.Create(filepath.Join(s.logs, name+".log")); err != nil {
			return err
		}
		p.DatabaseURL, s.processes[name] = s.postgres.URLAt(p.proxy.Address()), p
		if role == "writer" {
			p.DatabaseURL += alwaysWrites
		}
		s.closers = append(s.closers, func() {
			p.stop(syscall.SIGKILL)
			p.log.Close()
		})
	}
	return s.start(names...)
}

func (s *system) start(names ...string) error {
	for _, name := range names {
		if err := s.processes[name].start(); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) stop(signal syscall.Signal, names ...string) {
	for _, name := range names {
		s.processes[name].stop(signal)
	}
}

func (s *system) close() {
	for i := len(s.closers) - 1; i >= 0; i-- {
		s.closers[i]()
	}
}

func (s *system) exec(ctx context.Context, sql string) error {
	_, err := s.db.Exec(ctx, sql)
	return err
}

// until tries again and again, since any fault may get in the way of the harness too.
func (s *system) until(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(s.patience); ; {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if !pause.For(ctx, 250*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}
