package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
)

type devOptions struct {
	schema schemaFlag
}

func devCommand() *cobra.Command {
	var o devOptions
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a private PostgreSQL and Kafka to develop against",
		Long: "Run a private, migrated PostgreSQL and an in-memory Kafka (kfake) on loopback,\n" +
			"and print their addresses as lines for a shell. Ctrl-C stops them and deletes\n" +
			"their data. DATABASE_URL and KAFKA_BROKERS are ignored.",
		Example: "  millrace dev | tee dev.env\n" +
			"  . ./dev.env && millrace relay    # in another terminal",
		Args: noArguments,
		RunE: o.run,
	}
	o.schema.register(cmd.Flags())
	return cmd
}

func (o *devOptions) run(cmd *cobra.Command, _ []string) error {
	schema, err := o.schema.name()
	if err != nil {
		return err
	}
	err = serveStack(cmd.Context(), cmd, schema)
	if cmd.Context().Err() != nil {
		return nil // Ctrl-C is how it ends, even while starting
	}
	return err
}

func serveStack(ctx context.Context, cmd *cobra.Command, schema string) error {
	stack, err := devstack.Start(ctx, devstack.Config{Private: true})
	if err != nil {
		return err
	}
	defer stack.Close()

	pool, err := pgxpool.New(ctx, stack.DatabaseURL)
	if err != nil {
		return err
	}
	err = millrace.Migrate(ctx, pool, millrace.MigrateConfig{Schema: schema})
	pool.Close()
	if err != nil {
		return err
	}

	cmd.PrintErrf("%s\nReady. Ctrl-C stops both and deletes their data.\n\n", stack)
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "export DATABASE_URL='%s'\nexport KAFKA_BROKERS='%s'\nexport MILLRACE_SCHEMA='%s'\n",
		stack.DatabaseURL, strings.Join(stack.Brokers, ","), schema)
	if err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
