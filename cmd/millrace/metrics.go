package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/internal/monitor"
)

type metricsOptions struct {
	database databaseFlag
	schema   schemaFlag
	monitor  monitorFlag
	log      logFlags
}

func metricsCommand() *cobra.Command {
	var o metricsOptions
	cmd := &cobra.Command{
		Use:   "metrics",
		Short: "Serve the backlog and the other table gauges to Prometheus",
		Long: "Serve the gauges that come from the tables to Prometheus, until SIGINT or SIGTERM.\n" +
			"A relay serves them too; this reports the backlog when no relay is alive.",
		Example: "  millrace metrics --metrics-listen :9464",
		Args:    noArguments,
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.database.register(flags)
	o.schema.register(flags)
	o.monitor.register(flags, monitor.DefaultAddress)
	o.log.register(flags)
	return cmd
}

func (o *metricsOptions) run(cmd *cobra.Command, _ []string) error {
	logger, err := o.log.logger(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	schema, err := o.schema.name()
	if err != nil {
		return err
	}
	o.monitor.value = cmp.Or(o.monitor.value, monitor.DefaultAddress)
	// The process is ready even if the database is down, since Prometheus must scrape it to learn of that.
	stop, err := o.monitor.serve(cmd.Context(), &o.database, schema, logger, func(context.Context) (bool, string) { return true, "ready" })
	if err != nil {
		return err
	}
	defer stop()
	<-cmd.Context().Done()
	return nil
}
