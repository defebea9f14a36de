//go:build unix

// Command chaos runs Millrace's parts as processes under a seeded schedule of faults,
// or for a long time without any, and checks its promises. See docs/chaos.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

type options struct {
	seed                 uint64
	events, faults, rate int
	brokers              int
	stretch              uint
	gap, soak, patience  time.Duration
	only, without        []string
	logs                 string
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "FAILED\n%v\n", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	flags := pflag.NewFlagSet("chaos", pflag.ExitOnError)
	flags.Uint64Var(&o.seed, "seed", 0, "the schedule to replay; a new one if 0")
	flags.IntVar(&o.events, "events", 1_000_000, "the least events to commit")
	flags.IntVar(&o.faults, "faults", 200, "the least faults to deal")
	flags.IntVar(&o.rate, "rate", 3000, "about how many events to write each second")
	flags.IntVar(&o.brokers, "brokers", 3, "how many Kafka brokers to run: 1 or 3")
	flags.DurationVar(&o.gap, "gap", 1800*time.Millisecond, "the mean time between faults")
	flags.UintVar(&o.stretch, "stretch", 1, "make each fault last this many times as long")
	flags.DurationVar(&o.patience, "patience", 4*time.Minute, "how long to wait for the system to recover or finish")
	flags.DurationVar(&o.soak, "soak", 0, "run this long without faults, and check that nothing grows")
	flags.StringSliceVar(&o.only, "only", nil, "deal only these kinds of fault")
	flags.StringSliceVar(&o.without, "without", nil, "take out each of these protections in turn, or all, and expect the checker to notice")
	_ = flags.Parse(args) // exits on an error
	o.seed = cmp.Or(o.seed, uint64(rand.Uint32()))

	var kinds []string
	for _, f := range deck(0, rand.New(rand.NewPCG(0, 0))) {
		kinds = append(kinds, f.kind)
	}
	slices.Sort(kinds)
	for _, kind := range o.only {
		if !slices.Contains(kinds, kind) {
			return o, fmt.Errorf("--only has %q, and takes %v", kind, slices.Compact(kinds))
		}
	}
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is not a flag; see --help", flags.Arg(0))
	case o.brokers != 1 && o.brokers != 3:
		err = errors.New("--brokers must be 1 or 3")
	case o.brokers == 1 && (slices.Contains(o.only, "partition-down") || slices.Contains(o.only, "leader-change")):
		err = errors.New("partition-down and leader-change need --brokers 3")
	case o.rate < 10 || o.rate > 100_000:
		err = errors.New("--rate must be from 10 to 100000")
	case o.soak != 0 && o.soak < 12*time.Minute:
		err = errors.New("--soak must be at least 12m: tables take three minutes to reach their size")
	}
	return o, err
}

func run(args []string) error {
	if slices.Equal(args, []string{"child"}) {
		return runChild()
	}
	opts, err := parse(args)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if len(opts.without) > 0 {
		return runBroken(ctx, opts)
	}
	if opts.logs, err = os.MkdirTemp("", "millrace-chaos-"); err != nil {
		return err
	}
	if err := runSystem(ctx, opts); err != nil {
		return fmt.Errorf("%w\nThe logs are in %s. To deal the same faults again, add --seed %d", err, opts.logs, opts.seed)
	}
	fmt.Println("PASSED")
	return os.RemoveAll(opts.logs)
}

func runSystem(ctx context.Context, opts options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	transcript, err := os.Create(filepath.Join(opts.logs, "run.log"))
	if err != nil {
		return err
	}
	defer transcript.Close()
	s := &system{options: opts, started: time.Now(), fail: fail, out: io.MultiWriter(os.Stdout, transcript)}
	defer s.close()
	s.say("seed %d; logs in %s", s.seed, s.logs)
	for _, start := range []func(context.Context) error{s.startKafka, s.startPostgres} {
		if err := start(ctx); err != nil {
			return err
		}
	}
	if err := s.startProcesses(); err != nil {
		return err
	}
	s.say("PostgreSQL %s, Apache Kafka on %d brokers and %d processes are running", s.postgres.Version, s.brokers, len(s.processes))
	if s.soak > 0 {
		return s.runSoak(ctx)
	}
	return s.runChaos(ctx)
}
