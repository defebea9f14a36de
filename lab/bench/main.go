// Bench measures Millrace beside its baselines, in one run and on private servers.
//
//	go -C lab run ./bench --list
//	go -C lab run ./bench --run '^relay/' --rounds 5
//	go -C lab run ./bench --run defaults-stock --time 20s --cpuprofile /tmp/cpu.pprof
//
// A side is one thing to time, such as the relay draining a backlog. A measure
// compares two sides and has a target. Each round runs every side of a group once,
// in a schema and on topics of its own, and each side checks what it delivered.
// Rounds go on until the ratio is known to within 10% or is clear of its target, or
// until the group's time is up.
//
// To add measures, write a group_*.go file that calls register.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	run        *regexp.Regexp
	all        bool
	list       bool
	check      bool
	rounds     int
	timeLimit  time.Duration
	scale      float64
	broker     string
	format     string
	cpuProfile string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if os.Getenv(childVariable) != "" {
		err = childRelay(ctx)
	} else {
		err = bench(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	opts, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	groups := pick(opts.run, opts.all || opts.list)
	if len(groups) == 0 {
		return fmt.Errorf("no measure matches %q; --list shows their names", opts.run)
	}
	if opts.list {
		return list(stdout, groups)
	}
	if opts.cpuProfile != "" {
		// A bad path is better found before a long run than after it.
		if err := os.WriteFile(opts.cpuProfile, nil, 0o666); err != nil {
			return fmt.Errorf("--cpuprofile: %w", err)
		}
	}
	if !slices.ContainsFunc(groups, func(g group) bool { return !g.apache }) {
		opts.broker = "apache"
	}
	s, err := startStack(ctx, opts, stderr)
	if err != nil {
		return err
	}
	defer s.close()

	r := s.run(ctx, groups)
	err = errors.Join(formats[opts.format](r, stdout), ctx.Err(), r.failure(opts.check))
	if opts.cpuProfile != "" {
		err = errors.Join(err, s.mergeProfiles(context.WithoutCancel(ctx)))
	}
	return err
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	run := flags.String("run", "", "run the measures whose names match this `regexp`, optional ones included")
	flags.BoolVar(&o.all, "all", false, "run the optional groups too")
	flags.BoolVar(&o.list, "list", false, "list the measures and run nothing")
	flags.BoolVar(&o.check, "check", false, "exit non-zero if a target is missed")
	flags.IntVar(&o.rounds, "rounds", 0, "run each side this often, and not as often as it takes; the slowest sides run once")
	flags.DurationVar(&o.timeLimit, "time", 0, "stop a group after this long, once it has had 3 rounds (default 1m, and 4m40s for the headline)")
	flags.Float64Var(&o.scale, "scale", 1, "multiply all sizes by this `factor`")
	flags.StringVar(&o.broker, "broker", "kfake", "kfake (in this process) or apache (needs Java and Maven)")
	flags.StringVar(&o.format, "format", "text", "text, markdown or json")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of Millrace's timed parts to this `file`")
	err := flags.Parse(args)
	if err != nil {
		return o, err
	}
	o.broker, o.format = strings.ToLower(strings.TrimSpace(o.broker)), strings.ToLower(strings.TrimSpace(o.format))
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; pick measures with --run", flags.Arg(0))
	case o.rounds < 0:
		return o, errors.New("--rounds cannot be negative")
	case o.timeLimit < 0:
		return o, errors.New("--time cannot be negative")
	case o.rounds > 0 && o.timeLimit > 0:
		return o, errors.New("give --rounds or --time, not both")
	case !(o.scale > 0 && o.scale <= 10):
		return o, errors.New("--scale must be above 0 and at most 10")
	case o.broker != "kfake" && o.broker != "apache":
		return o, fmt.Errorf("--broker is %q, and must be kfake or apache", o.broker)
	case formats[o.format] == nil:
		return o, fmt.Errorf("--format is %q, and must be text, markdown or json", o.format)
	}
	pattern := strings.TrimSpace(*run)
	o.all = o.all || pattern != ""
	if o.run, err = regexp.Compile("(?i)" + pattern); err != nil {
		return o, fmt.Errorf("--run: %w", err)
	}
	return o, nil
}
