package main

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/admin"
)

// adminCommands are those that are built on package admin.
func adminCommands() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), doctorCommand(), consumersCommand(), findCommand(), parkedCommand(), storedCommand(), deadLettersCommand(),
		resendCommand(), topicsCommand(), sagasCommand(), dashboardCommand(),
	}
}

// schemaFlags say which schema to look after.
type schemaFlags struct {
	database databaseFlag
	schema   schemaFlag
}

func (f *schemaFlags) register(flags *pflag.FlagSet) {
	f.database.register(flags)
	f.schema.register(flags)
}

// withAdmin calls use with the schema's Admin. The pool connects at its first query, so use can check its own flags first.
func (f *schemaFlags) withAdmin(ctx context.Context, use func(*admin.Admin) error) error {
	schema, err := f.schema.name()
	if err != nil {
		return err
	}
	pool, err := f.database.pool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	a, err := admin.New(pool, admin.Config{Schema: schema})
	if err != nil {
		return err
	}
	return use(a)
}

// operation is one run of a command on a schema.
type operation struct {
	*admin.Admin
	*printer
	cmd  *cobra.Command
	args []string
}

// schemaCommand is a command that works on one schema, with the flags that all such commands have.
type schemaCommand struct {
	*cobra.Command
	target schemaFlags
}

func operate(cmd *cobra.Command, run func(context.Context, operation) error) *schemaCommand {
	o := &schemaCommand{Command: cmd}
	cmd.Flags().SortFlags = false
	o.target.register(cmd.Flags())
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for scripts")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd.Flags()); err != nil {
			return err
		}
		return o.target.withAdmin(cmd.Context(), func(a *admin.Admin) error {
			out := newPrinter(cmd.OutOrStdout(), *asJSON)
			err := run(cmd.Context(), operation{a, out, cmd, args})
			if failed := out.Flush(); err == nil {
				return failed
			}
			return err
		})
	}
	return o
}

// refuseEmpty keeps a script's unset variable from widening a filter.
func refuseEmpty(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		if _, overrides := f.Value.(*override); !overrides && f.Value.Type() == "string" && strings.TrimSpace(f.Value.String()) == "" {
			err = usagef("--%s is empty; leave it out, or give it a value", f.Name)
		}
	})
	return err
}

// suggest completes a word from the database, and offers nothing if that is slow.
func (o *schemaCommand) suggest(words func(ctx context.Context, a *admin.Admin, args []string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (found []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		_ = o.target.withAdmin(ctx, func(a *admin.Admin) (err error) {
			found, err = words(ctx, a, args)
			return err
		})
		return found, cobra.ShellCompDirectiveNoFileComp
	}
}

// group is a command that only holds others.
func group(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	var names []string
	for _, member := range members {
		names = append(names, member.Name())
	}
	cmd.AddCommand(members...)
	cmd.RunE = func(*cobra.Command, []string) error {
		return usagef("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
	}
	return cmd
}

// arguments checks the count against the command's Use, without repeating them.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usagef("use it as: %s; put quotes around a value that has spaces", cmd.UseLine())
		}
		return nil
	}
}

// number reads the first argument, and is zero if there is none.
func (op operation) number() (int64, error) {
	if len(op.args) == 0 {
		return 0, nil
	}
	n, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(op.args[0]), "#"), 10, 64)
	if err != nil || n <= 0 {
		return 0, usagef("give the number in the first column of '%s list'; for an event's id, use --event-id", op.cmd.Parent().CommandPath())
	}
	return n, nil
}

// limitFlag is the length of a list.
type limitFlag int

func (f *limitFlag) register(flags *pflag.FlagSet) {
	flags.IntVar((*int)(f), "limit", 50, "list at most this `many`; 0 for all")
}

// list prints a table for every 1,000 items, so a list of any length takes little memory.
func list[T any](op operation, limit limitFlag, none string, header []string, row func(T) []string, items iter.Seq2[T, error]) error {
	if limit < 0 {
		return usagef("--limit cannot be negative")
	}
	const tableRows = 1000
	var rows [][]string
	printed, more := 0, false
	for item, err := range items {
		if err != nil {
			return err
		}
		if limit > 0 && printed == int(limit) {
			more = true
			break
		}
		if op.json {
			op.element(printed, item)
		} else {
			rows = append(rows, row(item))
		}
		printed++
		if len(rows) == tableRows {
			op.table(header, rows)
			rows = nil
		}
	}
	op.table(header, rows)
	if op.json {
		op.endList(printed)
	} else if printed == 0 {
		op.line("%s", none)
	}
	if err := op.Flush(); err != nil || !more {
		return err
	}
	op.cmd.PrintErrln("There are more. Narrow the list, or raise --limit; 0 lists all.")
	return nil
}
