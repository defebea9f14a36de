package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// closeTimeout is the time allowed, beyond the wait for the broker, to save the
// cursor, hand over the lease and close connections that may have stalled.
const closeTimeout = 5 * time.Second

type relayOptions struct {
	database                       databaseFlag
	schema                         schemaFlag
	kafka                          kafkaFlags
	log                            logFlags
	wal                            walFlags
	monitor                        monitorFlag
	partitioner, format            string
	archive                        override
	stopArchiving                  bool
	retention, lease, drainTimeout duration
}

func relayCommand() *cobra.Command {
	o := relayOptions{drainTimeout: duration(5 * time.Second)}
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Send committed events from the outbox to Kafka",
		Long: "Send committed events from the outbox to Kafka, each at least once and each key\n" +
			"in order, until SIGINT or SIGTERM. Outages of either side are waited out.\n" +
			"Run several for availability: one leads and the others stand by.\n" +
			"--retention, --format and --partitioner are stored with the schema, for relays that leave them out.",
		Example: "  millrace relay --database-url postgres://app@localhost/shop --brokers localhost:9092",
		Args:    noArguments,
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.database.register(flags)
	o.schema.register(flags)
	o.kafka.register(flags)
	o.wal.register(flags)
	flags.StringVar(&o.format, "format", "", "lay records out as this `tool` does: millrace, or debezium (default: as stored, or millrace)")
	flags.StringVar(&o.partitioner, "partitioner", "", "hash keys as this `client` does: java, or sarama and watermill-kafka (default: as stored, or java)")
	flags.Var(&o.retention, "retention", "how long sent events stay in the table (default: as stored, or 3d)")
	flags.Var(&o.archive, "archive", "write events to compressed JSON Lines files in this `directory` before deleting them")
	flags.BoolVar(&o.stopArchiving, "stop-archiving", false, "delete events without archiving them again, on a schema that was archived")
	flags.Var((*override)(&o.kafka.Compression), "compression", "`codec` of batches: none, gzip, snappy, lz4 or zstd (or KAFKA_COMPRESSION; default snappy)")
	flags.Var(&o.lease, "lease", "how long a standby waits for a leader that died (default 10s)")
	flags.Var(&o.drainTimeout, "drain-timeout", "how long to wait for the broker when stopping")
	o.monitor.register(flags, "nowhere")
	o.log.register(flags)
	return cmd
}

func (o *relayOptions) run(cmd *cobra.Command, _ []string) error {
	logger, err := o.log.logger(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	deadline, stop := pause.Grace(cmd.Context(), time.Duration(o.drainTimeout)+closeTimeout)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- o.relay(cmd.Context(), logger) }()
	select {
	case err := <-done:
		return err
	case <-deadline.Done():
		return errors.New("a connection did not close in time; nothing is lost, but the next relay may repeat some events")
	}
}

func (o *relayOptions) relay(ctx context.Context, logger *slog.Logger) error {
	schema, err := o.schema.name()
	if err != nil {
		return err
	}
	pool, err := o.database.pool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	mode, wal, err := o.wal.config()
	if err != nil {
		return err
	}
	archive, err := o.archiveFunc()
	if err != nil {
		return err
	}
	publisher, err := o.publisher(logger)
	if err != nil {
		return err
	}
	defer publisher.Close()

	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{
		Schema:        schema,
		Mode:          mode,
		WAL:           wal,
		Format:        outbox.Format(keyword(o.format)),
		Retention:     time.Duration(o.retention),
		Lease:         time.Duration(o.lease),
		DrainTimeout:  time.Duration(o.drainTimeout),
		Logger:        logger,
		Archive:       archive,
		StopArchiving: o.stopArchiving,
	})
	if err != nil {
		return usageError{err}
	}
	stop, err := o.monitor.serve(ctx, &o.database, schema, logger, func(context.Context) (bool, string) {
		state := relay.State()
		return state.Ready(), string(state)
	})
	if err != nil {
		return err
	}
	defer stop()
	logger.Info("relay is starting", "version", version(), "schema", schema, "brokers", o.kafka.Brokers)
	if err := relay.Run(ctx); err != nil {
		return err
	}
	logger.Info("relay has stopped")
	return nil
}

// archiveFunc returns nil without --archive. A directory that cannot be used is refused now,
// and not in some days, when the first event is old enough.
func (o *relayOptions) archiveFunc() (func(context.Context, []outbox.Archived) error, error) {
	if o.archive == "" {
		return nil, nil
	}
	if o.stopArchiving {
		return nil, usagef("give --archive or --stop-archiving, not both")
	}
	probe, err := os.CreateTemp(string(o.archive), ".*.tmp")
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if err != nil {
		return nil, usagef("--archive must be a directory that exists and can be written: %v", err)
	}
	return outbox.ArchiveTo(string(o.archive)), nil
}

func (o *relayOptions) publisher(logger *slog.Logger) (*kafka.Publisher, error) {
	cfg, err := o.kafka.config()
	if err != nil {
		return nil, err
	}
	cfg.Logger = logger
	switch keyword(o.partitioner) {
	case "":
	case "java":
		cfg.Partitioning = kafka.JavaPartitioning
	case "sarama":
		cfg.Partitioning = kafka.SaramaPartitioning
	default:
		return nil, usagef("--partitioner is %q, and must be java or sarama", o.partitioner)
	}
	publisher, err := kafka.NewPublisher(cfg)
	if err != nil {
		return nil, usageError{err}
	}
	return publisher, nil
}
