package main

import (
	"context"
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
		statusCommand(), doctorCommand(), findCommand(), parkedCommand(), deadLettersCommand(),
		resendCommand(), sagasCommand(), dashboardCommand(),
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

// with does not connect until use does, so use can check its own flags first.
func (f *schemaFlags) with(ctx context.Context, use func(*admin.Admin) error) error {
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

// now is by the database's clock. It keeps a repair to what a person was shown,
// whatever fails while they make up their mind.
func (op operation) now(ctx context.Context) (time.Time, error) {
	status, err := op.Status(ctx)
	return status.At, err
}

// operator is such a command, with the flags that they all have.
type operator struct {
	*cobra.Command
	target schemaFlags
}

func operate(cmd *cobra.Command, run func(context.Context, operation) error) *operator {
	o := &operator{Command: cmd}
	cmd.Flags().SortFlags = false
	o.target.register(cmd.Flags())
	asJSON := cmd.Flags().Bool("json", false, "print JSON, for scripts")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd.Flags()); err != nil {
			return err
		}
		return o.target.with(cmd.Context(), func(a *admin.Admin) error {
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
		if _, shared := f.Value.(*setting); !shared && f.Value.Type() == "string" && strings.TrimSpace(f.Value.String()) == "" {
			err = usagef("--%s is empty; leave it out, or give it a value", f.Name)
		}
	})
	return err
}

// suggest completes a word from the database, and offers nothing if that is slow.
func (o *operator) suggest(words func(ctx context.Context, a *admin.Admin, args []string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (found []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		_ = o.target.with(ctx, func(a *admin.Admin) (err error) {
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

// list prints a page at a time, so a list of any length takes little memory. Each
// page is asked for with the last item of the one before, or nil.
func list[T any](op operation, limit limitFlag, none string, header []string, row func(T) []string, page func(last *T, size int) ([]T, error)) error {
	if limit < 0 {
		return usagef("--limit cannot be negative")
	}
	const pageSize = 1000
	var last *T
	for printed := 0; ; {
		size := pageSize
		if limit > 0 {
			size = min(size, int(limit)-printed+1) // one more shows whether the list is cut short
		}
		items, err := page(last, size)
		if err != nil {
			return err
		}
		cut := limit > 0 && printed+len(items) > int(limit)
		if cut {
			items = items[:len(items)-1]
		}
		var rows [][]string
		for i := range items {
			if last = &items[i]; op.json {
				op.element(printed, items[i])
			} else {
				rows = append(rows, row(items[i]))
			}
			printed++
		}
		op.table(header, rows)
		if len(items) == size {
			continue
		}
		if op.json {
			op.endList(printed)
		} else if printed == 0 {
			op.line("%s", none)
		}
		if err := op.Flush(); err != nil || !cut {
			return err
		}
		op.cmd.PrintErrln("There are more. Narrow the list, or raise --limit; 0 lists all.")
		return nil
	}
}
