package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

type doctorOptions struct {
	kafka             kafkaFlags
	wal               walFlags
	topics            []string
	format            string
	window, oldWriter duration
}

func doctorCommand() *cobra.Command {
	var o doctorOptions
	cmd := operate(&cobra.Command{
		Use:   "doctor",
		Short: "Name what is wrong, with its cause and its remedy",
		Long: "Check the database, the relay, consumers and sagas, and with --brokers the topics.\n" +
			"It changes nothing, and exits with 3 if it finds a problem. Give it the relay's flags.",
		Example: "  millrace doctor --brokers localhost:9092 --topic orders\n  millrace doctor --mode wal",
		Args:    noArguments,
	}, o.run)
	flags := cmd.Flags()
	flags.StringSliceVar(&o.topics, "topic", nil, "a `topic` to check, besides those of recent and parked events; may be repeated")
	flags.Var(&o.window, "dedup-window", "how long consumers keep their claims (default: as this schema's do, or 14d)")
	flags.Var(&o.oldWriter, "old-writer", "how long a transaction with events may stay open (default 1m)")
	flags.StringVar(&o.format, "format", "", "the relay's `format`: millrace or debezium (default: as stored)")
	o.wal.register(flags)
	o.kafka.register(flags)
	return cmd.Command
}

func (o *doctorOptions) run(ctx context.Context, op operation) (err error) {
	cfg := admin.DoctorConfig{Topics: o.topics, DedupWindow: time.Duration(o.window), OldWriter: time.Duration(o.oldWriter)}
	cfg.Relay.Mode, cfg.Relay.WAL, err = o.wal.config()
	if err != nil {
		return err
	}
	cfg.Relay.Format = outbox.Format(keyword(o.format))
	if cfg.Relay.Format != "" && cfg.Relay.Format != outbox.FormatMillrace && cfg.Relay.Format != outbox.FormatDebezium {
		return usagef("--format must be millrace or debezium")
	}
	if o.kafka.Brokers != "" || len(o.topics) > 0 {
		settings, err := o.kafka.config()
		if err != nil {
			return err
		}
		settings.Logger = slog.New(slog.DiscardHandler) // what fails becomes a finding
		publisher, err := kafka.NewPublisher(settings)
		if err != nil {
			return usageError{err}
		}
		defer publisher.Close()
		cfg.Broker = publisher
	}

	findings := op.Doctor(ctx, cfg)
	if op.json {
		op.value(findings)
	} else {
		op.findings(findings)
	}
	if !admin.Healthy(findings) {
		return errTrouble
	}
	return nil
}
