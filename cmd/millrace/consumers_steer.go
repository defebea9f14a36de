package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/pause"
)

// steered prints what has become of a handler: as JSON, or else in the words that say gives.
func (op operation) steered(ctx context.Context, ref admin.HandlerRef, say func(admin.Handler) string) error {
	h, err := op.Handler(ctx, ref)
	switch {
	case err != nil:
		return err
	case op.json:
		op.value(h)
	default:
		op.line("%s", say(h))
	}
	return nil
}

// watch shows a handler's progress for as long as describe has words for it.
func (op operation) watch(ctx context.Context, ref admin.HandlerRef, describe func(admin.Handler) string) error {
	meter := newProgress(op.cmd.ErrOrStderr())
	defer meter.end()
	for {
		h, err := op.Handler(ctx, ref)
		if err == nil {
			text := describe(h)
			if text == "" {
				return nil
			}
			meter.show("%s", text)
			pause.For(ctx, 200*time.Millisecond)
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("stopped watching, and the change goes on; `millrace consumers show` follows it: %w", err)
		}
	}
}

const noWaitUsage = "return at once; the handler's instances carry it out either way"

func pauseCommand() *cobra.Command {
	var noWait bool
	cmd := handlerCommand(&cobra.Command{
		Use: "pause CONSUMER HANDLER", Short: "Stop a handler on every instance, and leave its messages with the broker",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		if err := op.Pause(ctx, ref); err != nil {
			return err
		}
		err := op.watch(ctx, ref, func(h admin.Handler) string {
			if noWait || h.State != admin.HandlerPausing {
				return ""
			}
			return "Waiting for messages that are running"
		})
		if err != nil {
			return err
		}
		return op.steered(ctx, ref, func(h admin.Handler) string {
			if h.State == admin.HandlerPausing {
				return "Pausing. Messages that are running will finish."
			}
			return "Paused. It stays so, through restarts too, until `millrace consumers resume`."
		})
	})
	cmd.Flags().BoolVar(&noWait, "no-wait", false, noWaitUsage)
	return cmd.Command
}

func resumeCommand() *cobra.Command {
	return handlerCommand(&cobra.Command{
		Use: "resume CONSUMER HANDLER", Short: "End a handler's pause",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		if err := op.Resume(ctx, ref); err != nil {
			return err
		}
		return op.steered(ctx, ref, func(admin.Handler) string { return "Resumed. Running instances go on within 2 seconds." })
	}).Command
}

func limitCommand() *cobra.Command {
	var rate float64
	var concurrency int
	cmd := handlerCommand(&cobra.Command{
		Use: "limit CONSUMER HANDLER", Short: "Set or lift a handler's rate and concurrency limits",
		Example: "  millrace consumers limit billing charge --rate 50\n  millrace consumers limit billing charge --rate 0 --concurrency 4",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) (err error) {
		setRate, setConcurrency := op.cmd.Flags().Changed("rate"), op.cmd.Flags().Changed("concurrency")
		if !setRate && !setConcurrency || concurrency < 0 {
			return usagef("give --rate, --concurrency or both; 0 lifts a limit")
		}
		if setRate {
			err = op.SetRateLimit(ctx, ref, rate)
		}
		if setConcurrency && err == nil {
			err = op.SetConcurrencyLimit(ctx, ref, concurrency)
		}
		if err != nil {
			return err
		}
		return op.steered(ctx, ref, func(h admin.Handler) string { return "Its limits are now: " + limits(h) + "." })
	})
	cmd.Flags().Float64Var(&rate, "rate", 0, "the most `messages` a second, on all instances together; 0 for no limit")
	cmd.Flags().IntVar(&concurrency, "concurrency", 0, "the most `messages` or batches at once, on each instance; 0 for no limit")
	return cmd.Command
}

func replayCommand() *cobra.Command {
	var since time.Time
	var fromStart, yes, noWait bool
	cmd := handlerCommand(&cobra.Command{
		Use: "replay CONSUMER HANDLER", Short: "Have a handler's events take effect once more, from the start or from a time",
		Long:    "Have a handler's events take effect once more, from the start of its topic or from a time.\n\n" + admin.ReplayEffects,
		Example: "  millrace consumers replay reports totals --from-start\n  millrace consumers replay reports totals --since 2h",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		if fromStart != since.IsZero() {
			return usagef("give either --from-start or --since")
		}
		if err := op.CheckReplay(ctx, ref, since); err != nil {
			return err
		}
		if !yes {
			if err := op.confirmReplay(ctx, ref, since); err != nil {
				return err
			}
		}
		if err := op.Replay(ctx, ref, since); err != nil {
			return err
		}
		err := op.watch(ctx, ref, func(h admin.Handler) string {
			if noWait || h.Replay == nil || !h.Replay.Preparing && !h.PausedAt.IsZero() {
				return ""
			}
			return "Replay: " + replayProgress(h)
		})
		if err != nil {
			return err
		}
		return op.steered(ctx, ref, replayOutcome)
	})
	flags := cmd.Flags()
	flags.BoolVar(&fromStart, "from-start", false, "all that the topic still has")
	flags.Var((*moment)(&since), "since", "events at or after this: an age such as 2h, or 2027-01-31T09:00:00Z")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&noWait, "no-wait", false, noWaitUsage)
	return cmd.Command
}

func (op operation) confirmReplay(ctx context.Context, ref admin.HandlerRef, since time.Time) error {
	what := fmt.Sprintf("replay %q of %q from the start of its topic", ref.Name, ref.Consumer)
	if !since.IsZero() {
		what = fmt.Sprintf("replay %q of %q from %s", ref.Name, ref.Consumer, display.Time(since))
	}
	if !isTerminal(op.cmd.InOrStdin()) {
		return usagef("this would %s. %s Add --yes to go ahead", what, admin.ReplayEffects)
	}
	if !ask(ctx, op.cmd.InOrStdin(), op.cmd.ErrOrStderr(), fmt.Sprintf("This will %s. %s\nGo ahead? [y/N] ", what, admin.ReplayEffects)) {
		return errors.New("nothing was changed")
	}
	return nil
}

func replayOutcome(h admin.Handler) string {
	switch {
	case h.Replay == nil:
		return "The replay has finished."
	case !h.Replay.Preparing && !h.PausedAt.IsZero():
		return "The replay of " + display.Count(h.Replay.Total, "record") + " is prepared, and starts with `millrace consumers resume`."
	}
	return "The replay has been asked for. `millrace consumers show` follows it."
}

func renameCommand() *cobra.Command {
	return handlerCommand(&cobra.Command{
		Use: "rename CONSUMER HANDLER NEW", Short: "Let a handler keep its claims and stored messages under a new name",
		Long: "Let a handler keep its claims and stored messages under a new name. Run it before the new name is\n" +
			"deployed; the old one goes on working. A handler that keeps its topic and its group needs no command.",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		if err := op.Rename(ctx, ref, op.args[2]); err != nil {
			return err
		}
		op.changed("Renamed. Deploy the new name; instances under the old one go on working.")
		return nil
	}).Command
}

func forgetCommand() *cobra.Command {
	return handlerCommand(&cobra.Command{
		Use: "forget CONSUMER HANDLER", Short: "Take a retired handler off the record, so that it is not reported as gone",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		if err := op.Forget(ctx, ref); err != nil {
			return err
		}
		op.changed("Forgotten. Its claims stay until they expire.")
		return nil
	}).Command
}

// changed reports a change to one handler that may not be on record afterwards.
func (op operation) changed(words string) {
	if op.json {
		op.value(outcome{Matched: 1, Changed: 1})
	} else {
		op.line("%s", words)
	}
}
