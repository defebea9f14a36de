package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func init() {
	small := drainApart("relay process, 400,000 events", standard(400_000)).onlyOnce()
	deep := drainApart("relay process, 4 million events", standard(4_000_000)).onlyOnce()
	wide := drainApart("relay process, 4,000 events of 900 kB", standard(4_000).with(func(s *shape) { s.payload = 900_000 })).onlyOnce()
	register(group{name: "backlog", rank: 30, optional: true, measures: []measure{
		{"memory-4-million", megabytes, deep, nil, atMost(200)},
		{"memory-900kB", megabytes, wide, nil, atMost(200)},
		// A cost within 20% is a rate of 1/1.2.
		{"10x-rate", perSecond, deep, small, atLeast(0.833)},
		{"10x-memory", megabytes, deep, small, atMost(1.2)},
	}})
}

// drainApart is drain with the relay in a process of its own, to learn its memory.
func drainApart(name string, shape shape) *side {
	settings := "Backlog: the peak resident memory of a process that runs only the relay."
	return &side{name: name, settings: []string{settings, ourOutbox.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		t.profiled = false // this process holds only the broker
		w, err := ourOutbox.backlog(ctx, t, shape)
		if err != nil {
			return nil, err
		}
		var relay *child
		got, err := t.timeArrivals(ctx, w, func() (err error) {
			relay, err = startChild(ctx, t, childSettings{})
			return err
		})
		if err != nil {
			return nil, err
		}
		peak, err := relay.stop()
		if err != nil {
			return nil, err
		}
		return figures{perSecond: got[perSecond], megabytes: peak / 1e6}, t.audit(ctx, w)
	}}
}

// childVariable holds a childConfig, and makes this program a relay.
const childVariable = "MILLRACE_BENCH_RELAY"

// childSettings are those of outbox.RelayConfig that a side may change.
type childSettings struct {
	Mode          outbox.Mode
	Format        outbox.Format
	Lease, MaxLag time.Duration
}

type childConfig struct {
	DatabaseURL string
	Brokers     []string
	Schema      string
	childSettings
}

// child is a relay in a process of its own.
type child struct {
	process *os.Process
	log     *childLog
	// stop ends the relay and gives its peak in bytes.
	stop func() (float64, error)
}

func startChild(ctx context.Context, t *trial, settings childSettings) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cfg, err := json.Marshal(childConfig{DatabaseURL: t.stack.postgres.URL, Brokers: t.brokers, Schema: t.name, childSettings: settings})
	if err != nil {
		return nil, err
	}
	var output strings.Builder
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childVariable+"="+string(cfg))
	log := &childLog{others: t.stack.progress}
	cmd.Stdout, cmd.Stderr = &output, log
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	t.background(ctx, func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { stdin.Close() })()
		err := cmd.Wait()
		if exited <- err; err != nil {
			return fmt.Errorf("the relay's process: %w", err)
		}
		return nil
	})
	return &child{cmd.Process, log, func() (peak float64, err error) {
		if err := errors.Join(stdin.Close(), <-exited); err != nil {
			return 0, err
		}
		_, err = fmt.Sscan(output.String(), &peak)
		return peak, err
	}}, nil
}

// childRelay runs until its input closes, as it does however the parent ends, and
// then prints its peak memory.
func childRelay(ctx context.Context) error {
	var cfg childConfig
	if err := json.Unmarshal([]byte(os.Getenv(childVariable)), &cfg); err != nil {
		return fmt.Errorf("%s: %w", childVariable, err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	pool, err := pgxpool.New(ctx, cfg.DatabaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cfg.Brokers})
	if err != nil {
		return err
	}
	defer publisher.Close()
	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{
		Schema: cfg.Schema, Mode: cfg.Mode, Format: cfg.Format, Lease: cfg.Lease, WAL: outbox.WALConfig{MaxLag: cfg.MaxLag},
	})
	if err != nil {
		return err
	}
	if err := relay.Run(ctx); err != nil {
		return err
	}
	peak, err := peakMemory()
	fmt.Println(peak)
	return err
}

// peakMemory does not use getrusage on Linux, where it starts at the parent's peak.
func peakMemory() (bytes int64, err error) {
	if runtime.GOOS != "linux" {
		var usage syscall.Rusage
		err = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return usage.Maxrss, err
	}
	return residentPeak(os.Getpid())
}

func residentPeak(pid int) (bytes int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(line, &bytes)
	return bytes << 10, err
}
