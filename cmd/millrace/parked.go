package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/outbox"
)

func parkedCommand() *cobra.Command {
	return group(&cobra.Command{Use: "parked", Short: "List, show, retry and discard events that the broker refused"},
		parkedList(), parkedShow(),
		parkedRepair("Have the relay try parked events now", (*outbox.ParkedSelection).Retry, repair{
			verb: "retry", done: "Scheduled", after: "A running relay tries each within a second, in the order of its key.",
		}),
		parkedRepair("Delete parked events for good", (*outbox.ParkedSelection).Discard, repair{
			verb: "discard", done: "Discarded", after: "The events that waited go on.",
			warning: "What is discarded is never sent, and this cannot be undone.",
		}))
}

func parkedFilter(flags *pflag.FlagSet, f *outbox.ParkedFilter) {
	flags.Var((*criterion)(&f.Topic), "topic", "only those of this `topic`")
	flags.Var((*criterion)(&f.Key), "key", "only those with this `key`")
	flags.Var((*criterion)(&f.EventID), "event-id", "only the event with this `id`")
	flags.Var((*criterion)(&f.Error), "error", "only those whose error has this `text`")
}

func parkedSeqs(ctx context.Context, a *admin.Admin, _ []string) (words []string, err error) {
	events, err := a.Outbox.ListParked(ctx, outbox.ParkedFilter{}, outbox.Page{})
	for _, e := range events {
		words = append(words, cobra.CompletionWithDesc(digits(e.Seq), display.Brief(e.Topic+" "+e.Key, 60)))
	}
	return words, err
}

func parkedList() *cobra.Command {
	var filter outbox.ParkedFilter
	var limit limitFlag
	cmd := operate(&cobra.Command{Use: "list", Short: "List parked events, oldest first", Args: noArguments}, func(ctx context.Context, op operation) error {
		return list(op, limit, "No parked event matches. "+mustBeExact, []string{"SEQ", "TOPIC", "KEY", "PARKED", "ATTEMPTS", "NEXT", "ERROR"},
			func(e outbox.Parked) []string {
				return []string{
					digits(e.Seq), e.Topic, e.Key, display.When(e.ParkedAt, time.Now()), digits(e.Attempts),
					display.When(e.RetryAt, time.Now()), reason(e.Error, e.Behind),
				}
			},
			millrace.All(ctx, op.Outbox.ListParked, filter))
	})
	parkedFilter(cmd.Flags(), &filter)
	limit.register(cmd.Flags())
	return cmd.Command
}

func parkedShow() *cobra.Command {
	var raw bool
	cmd := operate(&cobra.Command{Use: "show SEQ", Short: "Show a parked event with its error and payload", Args: arguments(1, 1)}, func(ctx context.Context, op operation) error {
		seq, err := op.number()
		if err != nil {
			return err
		}
		e, err := op.Outbox.GetParked(ctx, seq)
		switch {
		case err != nil:
			return err
		case raw:
			return op.raw(e.Payload)
		case op.json:
			op.value(e)
			return nil
		}
		standing := []string{"Holds back", display.Noun(display.Capped(int64(e.Waiting), e.Waiting >= 1000), "event")}
		if e.Behind != 0 {
			standing = []string{"Waits behind", digits(e.Behind)}
		}
		op.table(nil, [][]string{
			{"Seq", digits(e.Seq)},
			{"Event", e.EventID},
			{"Topic", e.Topic},
			{"Key", e.Key},
			{"Added", display.Time(e.CreatedAt)},
			{"Parked", display.Time(e.ParkedAt)},
			{"Attempts", digits(e.Attempts)},
			{"Next attempt", display.Time(e.RetryAt)},
			standing,
		})
		op.content(e.Error, e.Headers, e.Payload)
		return nil
	})
	cmd.Flags().BoolVar(&raw, "raw", false, "write only the payload, byte for byte")
	cmd.ValidArgsFunction = cmd.suggest(parkedSeqs)
	return cmd.Command
}

func parkedRepair(short string, apply func(*outbox.ParkedSelection, context.Context) (int, error), r repair) *cobra.Command {
	r.noun = "parked event"
	var filter outbox.ParkedFilter
	cmd := operate(&cobra.Command{
		Use: r.verb + " [SEQ]", Short: short, Args: arguments(0, 1),
		Example: "  millrace parked " + r.verb + " 1042\n  millrace parked " + r.verb + " --topic orders --dry-run",
	}, func(ctx context.Context, op operation) (err error) {
		if filter.Seq, err = op.number(); err != nil {
			return err
		}
		if filter == (outbox.ParkedFilter{}) {
			return usagef("say which to %s: a SEQ, --topic, --key, --event-id, --error, or --all", r.verb)
		}
		if filter.Seq != 0 {
			e, err := op.Outbox.GetParked(ctx, filter.Seq)
			if err != nil {
				return err
			}
			r.subject = describeSubject(e.EventID, e.Topic, e.Key, e.Error)
		}
		selected, err := op.Outbox.SelectParked(ctx, filter)
		if err != nil {
			return err
		}
		return r.runSelected(ctx, op, selected.Len(), func(progress func(int)) (int, error) {
			selected.Progress, selected.By = progress, operator()
			return apply(selected, ctx)
		})
	})
	parkedFilter(cmd.Flags(), &filter)
	cmd.Flags().BoolVar(&filter.All, "all", false, "every parked event")
	r.register(cmd.Flags())
	cmd.ValidArgsFunction = cmd.suggest(parkedSeqs)
	return cmd.Command
}
