package main

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/display"
)

func deadLettersCommand() *cobra.Command {
	return group(&cobra.Command{
		Use: "dead-letters", Aliases: []string{"dead", "deadletters"}, Short: "List, show, retry and discard messages that are out of attempts",
	},
		deadLettersList(), deadLettersShow(),
		deadLettersRepair("Give dead letters a new set of attempts", (*inbox.Selection).Retry, repair{
			verb: "retry", done: "Scheduled", after: "A running consumer takes each up, before the messages behind it.",
		}),
		deadLettersRepair("Delete dead letters for good", (*inbox.Selection).Discard, repair{
			verb: "discard", done: "Discarded", after: "The messages that waited go on.",
			warning: "What is discarded is never handled, even if it is sent again, and this cannot be undone.",
		}))
}

// deadLetter is the JSON of one.
type deadLetter struct {
	ID       int64             `json:"id"`
	Consumer string            `json:"consumer"`
	Handler  string            `json:"handler"`
	Topic    string            `json:"topic"`
	Key      string            `json:"key"`
	EventID  string            `json:"event_id"`
	Attempts int               `json:"attempts"`
	Error    string            `json:"error"`
	StoredAt time.Time         `json:"stored_at"`
	FailedAt time.Time         `json:"failed_at"`
	Waiting  int               `json:"waiting"`
	Headers  map[string]string `json:"headers,omitzero"`
	Payload  []byte            `json:"payload,omitzero"`
}

func newDeadLetter(l inbox.DeadLetter) deadLetter {
	d := deadLetter{l.ID, l.Consumer, l.Handler, l.Topic, l.Key, l.EventID, l.Attempts, l.Error, l.StoredAt, l.FailedAt, l.Waiting, nil, nil}
	if l.Message != nil {
		d.Headers, d.Payload = l.Message.Metadata, l.Message.Payload
	}
	return d
}

func withJSONNames(letters iter.Seq2[inbox.DeadLetter, error]) iter.Seq2[deadLetter, error] {
	return func(yield func(deadLetter, error) bool) {
		letters(func(l inbox.DeadLetter, err error) bool { return yield(newDeadLetter(l), err) })
	}
}

func (d deadLetter) waiting() string { return display.Capped(int64(d.Waiting), d.Waiting >= 1000) }

func deadLetterFilter(cmd *schemaCommand, f *inbox.Filter) {
	flags := cmd.Flags()
	consumerFlag(cmd, &f.Consumer)
	flags.Var((*criterion)(&f.Handler), "handler", "only those of the handler with this `name`")
	flags.Var((*criterion)(&f.Topic), "topic", "only those from this `topic`")
	flags.Var((*criterion)(&f.Key), "key", "only those with this `key`")
	flags.Var((*criterion)(&f.EventID), "event-id", "only those of the event with this `id`")
	flags.Var((*criterion)(&f.Error), "error", "only those whose error has this `text`")
	cmd.PreRun = func(*cobra.Command, []string) { f.Topic = strings.TrimSpace(f.Topic) }
}

func consumerFlag(cmd *schemaCommand, name *string) {
	cmd.Flags().Var((*criterion)(name), "consumer", "only those of the consumer with this `name`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("consumer", cmd.suggest(func(ctx context.Context, a *admin.Admin, _ []string) (names []string, err error) {
		status, err := a.Status(ctx)
		for _, c := range status.Consumers {
			names = append(names, c.Name)
		}
		return plainWords(names), err
	})))
}

func deadLetterIDs(ctx context.Context, a *admin.Admin, _ []string) (words []string, err error) {
	letters, err := a.DeadLetters.List(ctx, inbox.Filter{}, inbox.Page{})
	for _, l := range letters {
		words = append(words, cobra.CompletionWithDesc(digits(l.ID), display.Brief(l.Consumer+" "+l.Key, 60)))
	}
	return words, err
}

func deadLettersList() *cobra.Command {
	var filter inbox.Filter
	var limit limitFlag
	cmd := operate(&cobra.Command{Use: "list", Short: "List dead letters, oldest first", Args: noArguments}, func(ctx context.Context, op operation) error {
		return list(op, limit, "No dead letter matches. "+mustBeExact, []string{"ID", "CONSUMER", "HANDLER", "TOPIC", "KEY", "FAILED", "WAITING", "ERROR"},
			func(l deadLetter) []string {
				return []string{digits(l.ID), l.Consumer, l.Handler, l.Topic, l.Key, display.When(l.FailedAt, time.Now()), l.waiting(), reason(l.Error, 0)}
			},
			withJSONNames(millrace.All(ctx, op.DeadLetters.List, filter)))
	})
	deadLetterFilter(cmd, &filter)
	limit.register(cmd.Flags())
	return cmd.Command
}

func deadLettersShow() *cobra.Command {
	var raw bool
	cmd := operate(&cobra.Command{Use: "show ID", Short: "Show a dead letter with its error and payload", Args: arguments(1, 1)}, func(ctx context.Context, op operation) error {
		id, err := op.number()
		if err != nil {
			return err
		}
		found, err := op.DeadLetters.Get(ctx, id)
		l := newDeadLetter(found)
		switch {
		case err != nil:
			return err
		case raw:
			return op.raw(l.Payload)
		case op.json:
			op.value(l)
			return nil
		}
		op.table(nil, [][]string{
			{"ID", digits(l.ID)},
			{"Event", l.EventID},
			{"Consumer", l.Consumer},
			{"Handler", l.Handler},
			{"Topic", l.Topic},
			{"Key", l.Key},
			{"Stored", display.Time(l.StoredAt)},
			{"Failed", display.Time(l.FailedAt)},
			{"Attempts", digits(l.Attempts)},
			{"Holds back", display.Noun(l.waiting(), "message")},
		})
		op.content(l.Error, l.Headers, l.Payload)
		return nil
	})
	cmd.Flags().BoolVar(&raw, "raw", false, "write only the payload, byte for byte")
	cmd.ValidArgsFunction = cmd.suggest(deadLetterIDs)
	return cmd.Command
}

func deadLettersRepair(short string, apply func(*inbox.Selection, context.Context) (int, error), r repair) *cobra.Command {
	r.noun = "dead letter"
	var filter inbox.Filter
	cmd := operate(&cobra.Command{
		Use: r.verb + " [ID]", Short: short, Args: arguments(0, 1),
		Example: "  millrace dead-letters " + r.verb + " 17\n  millrace dead-letters " + r.verb + " --consumer billing --error timeout --dry-run",
	}, func(ctx context.Context, op operation) (err error) {
		if filter.ID, err = op.number(); err != nil {
			return err
		}
		if filter == (inbox.Filter{}) {
			return usagef("say which to %s: an ID, --consumer, --handler, --topic, --key, --event-id, --error, or --all", r.verb)
		}
		if filter.ID != 0 {
			l, err := op.DeadLetters.Get(ctx, filter.ID)
			if err != nil {
				return err
			}
			r.subject = describeSubject(l.EventID, l.Topic, l.Key, l.Error)
		}
		selected, err := op.DeadLetters.Select(ctx, filter)
		if err != nil {
			return err
		}
		return r.runSelected(ctx, op, selected.Len(), func(progress func(int)) (int, error) {
			selected.Progress, selected.By = progress, operator()
			return apply(selected, ctx)
		})
	})
	deadLetterFilter(cmd, &filter)
	cmd.Flags().BoolVar(&filter.All, "all", false, "every dead letter")
	r.register(cmd.Flags())
	cmd.ValidArgsFunction = cmd.suggest(deadLetterIDs)
	return cmd.Command
}
