package devstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// Wrap is the main function of a program that runs the command in its arguments
// beside some servers. start starts them, and calls run with their addresses as
// environment variables. The program fails if the command does.
func Wrap(name string, start func(ctx context.Context, run func(env ...string) error) error) {
	if len(os.Args) < 2 {
		fmt.Fprintf(os.Stderr, "usage: %s command [argument ...]\n", name)
		os.Exit(1)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := start(ctx, func(env ...string) error {
		cmd := exec.CommandContext(ctx, os.Args[1], os.Args[2:]...)
		cmd.Env = append(os.Environ(), env...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		cmd.WaitDelay = 30 * time.Second
		return cmd.Run()
	})
	if stop(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
