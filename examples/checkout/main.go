// Checkout runs a small shop of four services on a saga, sends it orders and
// duplicates, and audits its stock and its money. It fails on any mismatch.
//
// The services, which are written to be copied, are under services. The rest is
// scaffolding. README.md walks through it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace-go/millrace/examples/checkout/internal/demo"
)

const maxOrders = 100_000

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	if part := os.Getenv(demo.PartVariable); part != "" {
		if err := demo.RunPart(part); err != nil {
			exit(1, err)
		}
		return
	}
	opts := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch err := demo.Run(ctx, os.Stdout, opts); {
	case err != nil && ctx.Err() != nil:
		exit(130, "interrupted")
	case err != nil:
		exit(1, err)
	}
}

func parseFlags() (opts demo.Options) {
	flag.IntVar(&opts.Orders, "orders", 500, "how many orders to place after the five that are shown")
	flag.BoolVar(&opts.Chaos, "chaos", false, "run the services and the relay as processes, and kill them at random")
	flag.BoolVar(&opts.Serve, "serve", false, "after the audit, keep the shop open for curl")
	flag.StringVar(&opts.Listen, "listen", "", "the shop's `address` (default 127.0.0.1:8080 with --serve, and otherwise a free port)")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		exit(2, fmt.Sprintf("%q is not a flag; --help lists them", flag.Arg(0)))
	case opts.Orders < 0 || opts.Orders > maxOrders:
		exit(2, fmt.Sprintf("--orders is %d, and must be from 0 to %d", opts.Orders, maxOrders))
	case opts.Listen == "" && opts.Serve:
		opts.Listen = "127.0.0.1:8080"
	case opts.Listen == "":
		opts.Listen = "127.0.0.1:0"
	}
	return opts
}

func exit(code int, why any) {
	fmt.Fprintln(os.Stderr, "checkout:", why)
	os.Exit(code)
}
