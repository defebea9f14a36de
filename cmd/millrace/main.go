// Millrace creates Millrace's tables, relays events to Kafka, shows and repairs what
// is stuck, and starts a database and a broker to develop against. See docs/cli.md.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cmd, err := rootCommand().ExecuteContextC(ctx)
	os.Exit(report(cmd, err))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "Operate a transactional outbox on PostgreSQL and Kafka",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.AddCommand(devCommand(), migrateCommand(), relayCommand(), metricsCommand())
	root.AddCommand(adminCommands()...)
	return root
}

// noArguments does not repeat the argument, which may be a stray password.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError{fmt.Errorf("%s takes only flags; put quotes around a value that has spaces", cmd.Name())}
	}
	return nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
