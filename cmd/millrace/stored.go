package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

func storedCommand() *cobra.Command {
	var consumer string
	var limit limitFlag
	cmd := operate(&cobra.Command{
		Use: "stored", Short: "List messages that are being retried, are out of attempts, or wait their turn", Args: noArguments,
	}, func(ctx context.Context, op operation) error {
		return list(op, limit, "No stored message matches. "+mustBeExact, []string{"ID", "CONSUMER", "HANDLER", "KEY", "STATE", "ATTEMPTS", "NEXT", "ERROR"},
			func(s admin.Stored) []string {
				return []string{
					digits(s.ID), s.Consumer, s.Handler, s.Key, s.State(), digits(s.Attempts), display.When(s.DueAt, time.Now()), reason(s.Error, s.Behind),
				}
			},
			millrace.All(ctx, op.ListStored, consumer))
	})
	consumerFlag(cmd, &consumer)
	limit.register(cmd.Flags())
	return cmd.Command
}
