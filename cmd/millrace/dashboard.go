package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/internal/setting"
)

const dashboardPassword = "MILLRACE_DASHBOARD_PASSWORD" //nolint:gosec // the name of a variable

type dashboardOptions struct {
	target             schemaFlags
	listen, user       string
	passwordFile       override
	hosts, alsoSchemas []string
	readOnly           bool
}

func dashboardCommand() *cobra.Command {
	var o dashboardOptions
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the dashboard",
		Long: "Serve the dashboard until SIGINT or SIGTERM. Without a password it listens only on loopback,\n" +
			"and needs the token in the address that it prints. It speaks plain HTTP, so put TLS in front of it elsewhere.",
		Example: "  millrace dashboard\n  " + dashboardPassword + "=... millrace dashboard --listen :8484 --host ops.example.com",
		Args:    noArguments,
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.target.register(flags)
	flags.StringSliceVar(&o.alsoSchemas, "also-schema", nil, "the `name` of another schema of the database to show; may be repeated")
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8484", "the `address` to listen on")
	flags.BoolVar(&o.readOnly, "read-only", false, "allow no repairs")
	flags.StringVar(&o.user, "user", "admin", "the user `name` that goes with the password")
	flags.Var(&o.passwordFile, "password-file", "`file` that holds the password (or put the password in "+dashboardPassword+")")
	flags.StringSliceVar(&o.hosts, "host", nil, "with a password, answer only to this host `name` and to loopback; may be repeated")
	return cmd
}

func (o *dashboardOptions) config(address *net.TCPAddr) (dashboard.Config, error) {
	cfg := dashboard.Config{ReadOnly: o.readOnly, Hosts: o.hosts}
	password, err := connect.Secret{Variable: dashboardPassword, Path: string(o.passwordFile), PathName: "--password-file"}.Read()
	switch {
	case err != nil:
		return cfg, usageError{err}
	case password != "":
		cfg.Auth = dashboard.BasicAuth(setting.Unquote(o.user), password)
	case !address.IP.IsLoopback() || len(o.hosts) > 0:
		return cfg, usagef("beyond loopback the dashboard needs a password: set %s or give --password-file", dashboardPassword)
	}
	return cfg, nil
}

// otherSchemas returns those of --also-schema, having checked that each can be read.
func (o *dashboardOptions) otherSchemas(ctx context.Context, first *admin.Admin) (map[string]*admin.Admin, error) {
	others := map[string]*admin.Admin{}
	for _, name := range o.alsoSchemas {
		if setting.Unquote(name) == "" {
			continue
		}
		other, err := first.WithSchema(name)
		if err != nil {
			return nil, usagef("--also-schema: %v", err)
		}
		if _, err := other.Status(ctx); err != nil {
			return nil, fmt.Errorf("schema %s: %w", other.Schema(), err)
		}
		others[other.Schema()] = other
	}
	delete(others, first.Schema())
	return others, nil
}

func (o *dashboardOptions) run(cmd *cobra.Command, _ []string) error {
	address, err := net.ResolveTCPAddr("tcp", setting.Unquote(o.listen))
	if err != nil {
		return usagef("--listen must be a host and a port, such as 127.0.0.1:8484")
	}
	cfg, err := o.config(address)
	if err != nil {
		return err
	}
	cfg.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	return o.target.withAdmin(cmd.Context(), func(a *admin.Admin) error {
		cfg.Others, err = o.otherSchemas(cmd.Context(), a)
		if err != nil {
			return err
		}
		pages, err := dashboard.New(a, cfg)
		if err != nil {
			return usageError{err}
		}
		if _, err := a.Status(cmd.Context()); err != nil {
			return err
		}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return fmt.Errorf("%w; choose another address with --listen", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at %s\n", pages.URL("http://"+listener.Addr().String()+"/"))

		server := &http.Server{Handler: pages, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		g, ctx := errgroup.WithContext(cmd.Context())
		g.Go(func() error { return pages.Run(ctx) })
		g.Go(func() error { return server.Serve(listener) })
		<-ctx.Done()
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		if server.Shutdown(last) != nil {
			server.Close()
		}
		if err := g.Wait(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}
