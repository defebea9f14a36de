package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

func consumersCommand() *cobra.Command {
	cmd := operate(&cobra.Command{
		Use:   "consumers",
		Short: "List handlers with their lag; pause, limit, replay, rename or forget one",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("consumers lists the handlers, or takes one of: show, pause, resume, limit, replay, rename, forget")
			}
			return nil
		},
	}, func(ctx context.Context, op operation) error {
		handlers, err := op.Handlers(ctx)
		switch {
		case err != nil:
			return err
		case op.json:
			op.value(handlers)
		case len(handlers) == 0:
			op.line("No handler is on record. One is once it has run with once.Subscriber.")
		default:
			op.table(handlerHeader, handlerRows(handlers, time.Now()))
		}
		return nil
	})
	cmd.AddCommand(showHandlerCommand(), pauseCommand(), resumeCommand(), limitCommand(), replayCommand(), renameCommand(), forgetCommand())
	return cmd.Command
}

var handlerHeader = []string{"CONSUMER", "HANDLER", "TOPIC", "STATE", "INSTANCES", "LAG", "RATE", "RETRYING", "LAST SUCCESS"}

func handlerRows(handlers []admin.Handler, now time.Time) (rows [][]string) {
	for _, h := range handlers {
		state := string(h.State)
		if h.BreakerOpen {
			state += ", breaker open"
		}
		rows = append(rows, []string{
			h.Consumer, h.Name, h.Topic, state, display.Number(len(h.Instances)), display.Lag(h.Lag, h.LagAge()),
			display.Rate(h.Rate), display.Capped(h.Retrying, h.RetryingCapped), display.When(h.LastSuccess, now),
		})
	}
	return rows
}

// handlerCommand is a command whose first two arguments name a handler.
func handlerCommand(cmd *cobra.Command, run func(context.Context, operation, admin.HandlerRef) error) *schemaCommand {
	count := len(strings.Fields(cmd.Use)) - 1
	cmd.Args = arguments(count, count)
	c := operate(cmd, func(ctx context.Context, op operation) error {
		return run(ctx, op, admin.HandlerRef{Consumer: strings.TrimSpace(op.args[0]), Name: op.args[1]})
	})
	cmd.ValidArgsFunction = c.suggest(func(ctx context.Context, a *admin.Admin, args []string) (words []string, _ error) {
		handlers, err := a.Handlers(ctx)
		for _, h := range handlers {
			if len(args) == 0 {
				words = append(words, display.Line(h.Consumer))
			} else if len(args) == 1 && args[0] == h.Consumer {
				words = append(words, display.Line(h.Name))
			}
		}
		return words, err
	})
	return c
}

func showHandlerCommand() *cobra.Command {
	return handlerCommand(&cobra.Command{
		Use: "show CONSUMER HANDLER", Short: "Show a handler's instances, limits, replay and latest error",
	}, func(ctx context.Context, op operation, ref admin.HandlerRef) error {
		h, err := op.Handler(ctx, ref)
		if err != nil {
			return err
		}
		if op.json {
			op.value(h)
		} else {
			op.handler(h)
		}
		return nil
	}).Command
}

func (p *printer) handler(h admin.Handler) {
	breaker, replay := "closed", ""
	if h.BreakerOpen {
		breaker = "open"
	}
	if h.Replay != nil {
		replay = replayProgress(h)
	}
	p.table(nil, [][]string{
		{"Consumer", h.Consumer},
		{"Handler", h.Name},
		{"Stored as", h.StoredAs},
		{"Topic", h.Topic},
		{"Group", h.Group},
		{"State", string(h.State)},
		{"Instances", strings.Join(h.Instances, ", ")},
		{"Last seen", display.When(h.SeenAt, time.Now())},
		{"Last success", display.When(h.LastSuccess, time.Now())},
		{"Lag", display.Lag(h.Lag, h.LagAge())},
		{"Rate", display.Rate(h.Rate)},
		{"Retrying", display.Capped(h.Retrying, h.RetryingCapped)},
		{"Breaker", breaker},
		{"Limits", limits(h)},
		{"Replay", replay},
	})
	if h.Obstacle != "" {
		p.block("Obstacle", h.Obstacle)
	}
	if h.LastError != "" {
		p.block("Latest error", h.LastError)
	}
}

func limits(h admin.Handler) string {
	var set []string
	if h.RateLimit > 0 {
		set = append(set, strconv.FormatFloat(h.RateLimit, 'f', -1, 64)+"/s in all")
	}
	if h.ConcurrencyLimit > 0 {
		set = append(set, fmt.Sprint(h.ConcurrencyLimit, " at once on each instance"))
	}
	if set == nil {
		return "none"
	}
	return strings.Join(set, ", ")
}

func replayProgress(h admin.Handler) string {
	switch {
	case h.Replay == nil:
		return "finished"
	case len(h.Instances) == 0:
		return "waiting for an instance to start"
	case h.Replay.Preparing && h.Obstacle != "":
		return "waiting: " + display.Line(h.Obstacle)
	case h.Replay.Preparing:
		return "preparing"
	}
	return fmt.Sprintf("%s of %s", display.Number(h.Replay.Done), display.Count(h.Replay.Total, "record"))
}
