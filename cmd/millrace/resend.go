package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/outbox"
)

func resendCommand() *cobra.Command {
	var pick outbox.Resend
	var archive override
	r := repair{
		verb: "resend", done: "Queued", noun: "event", after: "A running relay sends each again.",
		warning: "A resent event arrives after newer events of its key. Consumers that have handled it drop it; any other reader sees it again.",
	}
	cmd := operate(&cobra.Command{
		Use:   "resend",
		Short: "Send retained or archived events again, by topic, key or time",
		Long: "Add copies of sent events to the end of the log. A copy keeps its id and its time, so a consumer\n" +
			"that has handled the event drops it. Copies keep their order, but come after newer events of\n" +
			"their keys; on a compacted topic the last copy becomes its key's value.",
		Example: "  millrace resend --topic orders --since 2h --dry-run\n  millrace resend --key order-1042\n  millrace resend --archive /var/lib/millrace --topic orders",
		Args:    noArguments,
	}, func(ctx context.Context, op operation) error {
		switch {
		case !pick.All && pick.Topic+pick.Key+pick.EventID == "" && pick.Since.IsZero() && pick.Until.IsZero():
			return usagef("say which to send again: --topic, --key, --event-id, --since, --until, or --all")
		case !pick.Until.IsZero() && !pick.Since.Before(pick.Until):
			return usagef("--since must be before --until")
		}
		status, err := op.Status(ctx)
		if err != nil {
			return err
		}
		if pick.Since.After(status.At) {
			return usagef("--since is in the future; the database's time is %s", display.Time(status.At))
		}
		if archive != "" {
			return resendArchived(ctx, op, r, string(archive), pick)
		}
		counting := newProgress(op.cmd.ErrOrStderr())
		pick.Progress = logProgress(counting, "Counting")
		selected, err := op.Outbox.SelectResend(ctx, pick)
		counting.end()
		if err != nil {
			return err
		}
		return r.run(ctx, op, selected.Len(), func() (int, error) {
			copying := newProgress(op.cmd.ErrOrStderr())
			defer copying.end()
			selected.Progress = logProgress(copying, "Copying")
			return selected.Resend(ctx)
		})
	})
	flags := cmd.Flags()
	flags.Var((*criterion)(&pick.Topic), "topic", "only those of this `topic`")
	flags.Var((*criterion)(&pick.Key), "key", "only those with this `key`")
	flags.Var((*criterion)(&pick.EventID), "event-id", "only the event with this `id`")
	flags.Var((*moment)(&pick.Since), "since", "only those added at or after this: an age such as 2h, or 2027-01-31T09:00:00Z")
	flags.Var((*moment)(&pick.Until), "until", "only those added before this")
	flags.BoolVar(&pick.All, "all", false, "every retained event")
	flags.Var(&archive, "archive", "take them from this `file` or directory of an archive, and not from the table")
	r.register(flags)
	return cmd.Command
}

// resendArchived reads the archive twice. The first pass counts, and finds any damage before an event is sent.
func resendArchived(ctx context.Context, op operation, r repair, path string, pick outbox.Resend) error {
	events, err := outbox.ReadArchive(path)
	if err != nil {
		return usageError{err}
	}
	count := pick
	count.DryRun = true
	matched, err := op.Outbox.ResendArchived(ctx, events, count)
	if err != nil {
		return err
	}
	return r.run(ctx, op, matched, func() (int, error) { return op.Outbox.ResendArchived(ctx, events, pick) })
}

// logProgress reports on a pass through the whole log.
func logProgress(meter *progress, doing string) func(matched int, done float64) {
	return func(matched int, done float64) {
		meter.show("%s: %.0f%% of the log, %s", doing, 100*done, display.Count(matched, "event"))
	}
}

// moment is a time, or an age. A time without a zone is refused, since the person,
// the machine and the database may each have their own.
type moment time.Time

func (m *moment) Set(value string) error {
	var age duration
	if age.Set(value) == nil {
		*m = moment(time.Now().Add(-time.Duration(age)))
		return nil
	}
	value = strings.NewReplacer(" UTC", "Z", " ", "T").Replace(strings.ToUpper(strings.TrimSpace(value)))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z07"} {
		// The zero time, which JSON has for "never", would lift the bound.
		if t, err := time.Parse(layout, value); err == nil && !t.IsZero() {
			*m = moment(t)
			return nil
		}
	}
	return errors.New("give an age such as 2h or 1d, or a time with its zone such as 2027-01-31T09:00:00Z")
}

func (*moment) String() string { return "" }
func (*moment) Type() string   { return "time" }
