package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace"
)

type migrateOptions struct {
	database databaseFlag
	schema   schemaFlag
	print    bool
}

func migrateCommand() *cobra.Command {
	var o migrateOptions
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create Millrace's tables, or bring them up to date",
		Long: "Create Millrace's tables, or bring them up to date, in one transaction.\n" +
			"It is safe to run again, and from many places at once.",
		Example: "  millrace migrate --database-url postgres://app@localhost/shop\n" +
			"  millrace migrate --print > millrace.sql",
		Args: noArguments,
		RunE: o.run,
	}
	o.database.register(cmd.Flags())
	o.schema.register(cmd.Flags())
	cmd.Flags().BoolVar(&o.print, "print", false, "print the SQL instead of running it; needs no database")
	return cmd
}

func (o *migrateOptions) run(cmd *cobra.Command, _ []string) error {
	schema, err := o.schema.name()
	if err != nil {
		return err
	}
	cfg := millrace.MigrateConfig{Schema: schema}
	if o.print {
		script, err := millrace.MigrationSQL(cfg)
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), script)
		}
		return err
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
