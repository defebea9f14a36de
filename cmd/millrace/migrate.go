package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/setting"
)

type migrateOptions struct {
	database databaseFlag
	schema   schemaFlag
	print    bool
	tool     string
	after    string
}

func migrateCommand() *cobra.Command {
	var o migrateOptions
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create Millrace's tables, or bring them up to date",
		Long: "Create Millrace's tables, or bring them up to date, in one transaction.\n" +
			"It is safe to run again, from many places at once, and beside a running service.",
		Example: "  millrace migrate --database-url postgres://app@localhost/shop\n" +
			"  millrace migrate --print > millrace.sql\n" +
			"  millrace migrate --print --tool goose --after 5 > migrations/00042_millrace.sql",
		Args: noArguments,
		RunE: o.run,
	}
	o.database.register(cmd.Flags())
	o.schema.register(cmd.Flags())
	cmd.Flags().BoolVar(&o.print, "print", false, "print the SQL instead of running it; needs no database")
	cmd.Flags().StringVar(&o.tool, "tool", string(millrace.ToolPsql), "what will run the printed SQL: psql, goose or golang-migrate")
	cmd.Flags().StringVar(&o.after, "after", "0", "print only the migrations after this `version`")
	return cmd
}

func (o *migrateOptions) run(cmd *cobra.Command, _ []string) error {
	schema, err := o.schema.name()
	if err != nil {
		return err
	}
	cfg := millrace.MigrateConfig{Schema: schema}
	if o.print {
		// Files are named like 0010, which an integer flag would read as octal.
		after, err := strconv.Atoi(setting.Unquote(o.after))
		if err != nil {
			return usagef("--after is %q, and must be the number of a migration", o.after)
		}
		file, err := millrace.MigrationFile(cfg, millrace.MigrationTool(o.tool), after)
		if err != nil {
			return usageError{err}
		}
		_, err = io.WriteString(cmd.OutOrStdout(), file)
		return err
	}
	if cmd.Flags().Changed("tool") || cmd.Flags().Changed("after") {
		return usagef("--tool and --after go with --print")
	}

	pool, err := o.database.pool(cmd.Context())
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := millrace.Migrate(cmd.Context(), pool, cfg); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Schema %s is up to date.\n", schema)
	return err
}
