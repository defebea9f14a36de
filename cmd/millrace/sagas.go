package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/saga"
)

func sagasCommand() *cobra.Command {
	return group(&cobra.Command{Use: "sagas", Aliases: []string{"saga"}, Short: "List, show, signal, resume and abort sagas"},
		sagasList(), sagasShow(), sagasSignal(), sagasResume(), sagasAbort())
}

// sagaWords completes a NAME and then an ID, from the latest sagas of a status.
func sagaWords(status saga.Status) func(context.Context, *admin.Admin, []string) ([]string, error) {
	return func(ctx context.Context, a *admin.Admin, args []string) (words []string, err error) {
		filter := saga.Filter{Status: status}
		if len(args) > 0 {
			filter.Name = args[0]
		}
		sagas, err := a.Sagas.List(ctx, filter, saga.Page{})
		for _, s := range sagas {
			switch len(args) {
			case 0:
				words = append(words, s.Name)
			case 1:
				words = append(words, s.ID)
			}
		}
		return plainWords(words), err
	}
}

// plainWords leaves out what a shell's completion could take for more than text.
func plainWords(words []string) []string {
	slices.Sort(words)
	return slices.DeleteFunc(slices.Compact(words), func(word string) bool { return display.Shell(word) != word })
}

func sagasList() *cobra.Command {
	var filter saga.Filter
	var limit limitFlag
	var statuses []string
	for _, s := range saga.Statuses() {
		statuses = append(statuses, string(s))
	}
	cmd := operate(&cobra.Command{
		Use: "list", Short: "List sagas, the latest to change first", Example: "  millrace sagas list --status stuck", Args: noArguments,
	}, func(ctx context.Context, op operation) error {
		if status := strings.ToLower(strings.TrimSpace(string(filter.Status))); status != "" && !slices.Contains(statuses, status) {
			return usagef("--status must be one of %s", strings.Join(statuses, ", "))
		}
		return list(op, limit, "No saga matches.", []string{"NAME", "ID", "VERSION", "STATUS", "SINCE", "STEP", "PROBLEM"},
			func(s saga.Info) []string {
				return []string{
					s.Name, s.ID, digits(s.Version), string(s.Status), display.When(s.Since, time.Now()),
					cmp.Or(s.Current, s.Step), reason(cmp.Or(s.Problem, s.Reason), 0),
				}
			},
			millrace.All(ctx, op.Sagas.List, filter))
	})
	flags := cmd.Flags()
	flags.Var((*criterion)(&filter.Status), "status", "only those with this `status`: "+strings.Join(statuses, ", "))
	flags.Var((*criterion)(&filter.Name), "name", "only those of the definition with this `name`")
	flags.IntVar(&filter.Version, "version", 0, "only those of this `version` of it")
	limit.register(flags)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("status", cobra.FixedCompletions(statuses, cobra.ShellCompDirectiveNoFileComp)))
	return cmd.Command
}

func sagasShow() *cobra.Command {
	cmd := operate(&cobra.Command{
		Use: "show NAME ID", Short: "Show a saga with its timeline and data", Example: "  millrace sagas show checkout order-1042", Args: arguments(2, 2),
	}, func(ctx context.Context, op operation) error {
		s, err := op.Sagas.Get(ctx, op.args[0], op.args[1])
		if err != nil {
			return err
		}
		if op.json {
			op.value(s)
			return nil
		}
		facts := [][]string{
			{"Saga", fmt.Sprintf("%s, version %d", s.Name, s.Version)},
			{"ID", s.ID},
			{"Status", fmt.Sprintf("%s since %s", s.Status, display.Time(s.Since))},
			{"Steps", strings.Join(s.Steps, ", ")},
			{"At step", s.Current},
			{"Takes signals", strings.Join(s.Signals, ", ")},
			{"Started", display.Time(s.StartedAt)},
			{"Deadline", display.Time(s.Deadline)},
		}
		if s.Cause != "" {
			facts = append(facts, []string{"Turned back", fmt.Sprintf("at %s, %s: %s", s.Step, s.Cause, s.Reason)})
		}
		if s.Requested {
			facts = append(facts, []string{"Request", "an abort or a resume is waiting for an orchestrator"})
		}
		op.table(nil, facts)
		if s.Problem != "" {
			op.block("Problem", s.Problem)
		}
		var parallel [][]string
		for _, step := range s.Parallel {
			parallel = append(parallel, []string{step.Name, step.State, display.Time(step.Deadline), reason(step.Problem, 0)})
		}
		op.section([]string{"PARALLEL STEP", "STATE", "DEADLINE", "PROBLEM"}, parallel)
		var history [][]string
		for _, e := range s.History {
			history = append(history, []string{"+" + display.Age(e.After), e.Step, string(e.Kind), e.Detail})
		}
		op.section([]string{"AFTER", "STEP", "WHAT", "DETAIL"}, history)
		text, note := display.Payload(nil, s.Data)
		op.block("Data: "+note, text)
		return nil
	})
	cmd.ValidArgsFunction = cmd.suggest(sagaWords(""))
	return cmd.Command
}

func sagasSignal() *cobra.Command {
	cmd := operate(&cobra.Command{
		Use: "signal NAME ID SIGNAL {JSON | -}", Short: "Send a saga a signal, such as an approval", Args: arguments(4, 4),
		Example: `  millrace sagas signal trip trip-7 approved.v1 '{"By": "ann", "OK": true}'` +
			"\n  millrace sagas signal trip trip-7 approved.v1 - < approval.json",
	}, func(ctx context.Context, op operation) (err error) {
		value := []byte(op.args[3])
		if string(value) == "-" {
			value, err = readSignal(op.cmd.InOrStdin())
		}
		if err != nil {
			return err
		}
		if err := op.Sagas.Signal(ctx, op.args[0], op.args[1], op.args[2], value); err != nil {
			return err
		}
		if op.json {
			op.value(outcome{Matched: 1, Changed: 1})
		} else {
			op.line("The saga has the signal. A running orchestrator takes it up.")
		}
		return nil
	})
	cmd.ValidArgsFunction = cmd.suggest(func(ctx context.Context, a *admin.Admin, args []string) ([]string, error) {
		if len(args) != 2 {
			return sagaWords(saga.Running)(ctx, a, args)
		}
		s, err := a.Sagas.Get(ctx, args[0], args[1])
		return plainWords(s.Signals), err
	})
	return cmd.Command
}

func readSignal(in io.Reader) ([]byte, error) {
	value, err := io.ReadAll(io.LimitReader(in, saga.MaxSignalBytes+1))
	if len(value) > saga.MaxSignalBytes {
		return nil, usagef("the signal's value is over the limit of %d bytes", saga.MaxSignalBytes)
	}
	return value, err
}

func sagasResume() *cobra.Command {
	var all bool
	r := repair{verb: "resume", done: "Resumed", noun: "stuck saga", after: "A running orchestrator takes each up."}
	cmd := operate(&cobra.Command{
		Use: "resume {NAME ID | --all [NAME]}", Short: "Give stuck sagas a new set of attempts", Args: arguments(0, 2),
		Example: "  millrace sagas resume checkout order-1042\n  millrace sagas resume --all checkout",
	}, func(ctx context.Context, op operation) error {
		if all == (len(op.args) == 2) || len(op.args) == 1 && strings.TrimSpace(op.args[0]) == "" {
			return usagef("give a NAME and an ID, or --all and at most a NAME")
		}
		filter := saga.Filter{Name: strings.Join(op.args, "")}
		if !all {
			s, err := op.Sagas.Get(ctx, op.args[0], op.args[1])
			if err != nil {
				return err
			}
			if s.Status != saga.Stuck {
				return fmt.Errorf("%w, but %s", saga.ErrNotStuck, s.Status)
			}
			filter = saga.Filter{Name: s.Name, ID: s.ID}
		}
		selected, err := op.Sagas.SelectStuck(ctx, filter)
		if err != nil {
			return err
		}
		return r.runSelected(ctx, op, selected.Len(), func(progress func(int)) (int, error) {
			selected.Progress = progress
			return selected.Resume(ctx)
		})
	})
	cmd.Flags().BoolVar(&all, "all", false, "every stuck saga, or every one of the NAME")
	r.register(cmd.Flags())
	cmd.ValidArgsFunction = cmd.suggest(sagaWords(saga.Stuck))
	return cmd.Command
}

func sagasAbort() *cobra.Command {
	var why string
	r := repair{
		verb: "abort", done: "Asked to abort", noun: "saga", after: display.AbortEffect,
		warning: display.AbortEffect,
	}
	cmd := operate(&cobra.Command{
		Use: "abort NAME ID", Short: "Turn a saga back, undoing its steps", Args: arguments(2, 2),
		Example: "  millrace sagas abort checkout order-1042 --reason 'the customer rang'",
	}, func(ctx context.Context, op operation) error {
		s, err := op.Sagas.Get(ctx, op.args[0], op.args[1])
		switch {
		case err != nil:
			return err
		case !s.CanAbort && s.Cause != "":
			return fmt.Errorf("it has turned back already, and is %s", s.Status)
		case !s.CanAbort:
			return saga.ErrTooLate
		}
		return r.run(ctx, op, 1, func() (int, error) {
			// It may have ended or turned back while the question was open.
			latest, err := op.Sagas.Get(ctx, s.Name, s.ID)
			if err != nil || !latest.CanAbort {
				return 0, err
			}
			if err := op.Sagas.Abort(ctx, s.Name, s.ID, why); err != nil {
				return 0, err
			}
			return 1, nil
		})
	})
	cmd.Flags().StringVar(&why, "reason", "aborted from the command line", "the `text` for its history")
	r.register(cmd.Flags())
	cmd.ValidArgsFunction = cmd.suggest(sagaWords(""))
	return cmd.Command
}
