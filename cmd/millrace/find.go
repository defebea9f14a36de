package main

import (
	"context"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/outbox"
)

func findCommand() *cobra.Command {
	var all bool
	var before int64
	cmd := operate(&cobra.Command{
		Use:   "find ID_OR_KEY",
		Short: "Show where an event, or the events of a key, stand",
		Long: "Show where an event, or the events of a key, stand: in the outbox, the inbox, claims and sagas.\n" +
			"The log has no index on ids or keys, so it reads the latest million events, stops at 50 matches,\n" +
			"and says how far it looked.",
		Example: "  millrace find order-1042\n  millrace find --all order-7",
		Args:    arguments(1, 1),
	}, func(ctx context.Context, op operation) error {
		if strings.TrimSpace(op.args[0]) == "" {
			return usagef("give an event's id, a key or a saga's id")
		}
		meter := newProgress(op.cmd.ErrOrStderr())
		q := admin.Query{Text: op.args[0], Depth: 1_000_000, Before: before, Progress: func(r outbox.Reach) {
			meter.show("Read %s events, back to %s", display.Number(r.Events), display.Time(r.BackTo))
		}}
		if all {
			q.Depth = math.MaxInt64
		}
		trail, err := op.Find(ctx, q)
		switch meter.end(); {
		case err != nil:
			return err
		case op.json:
			op.value(trail)
		default:
			op.trail(trail)
		}
		return nil
	})
	cmd.Flags().BoolVar(&all, "all", false, "read the whole log")
	cmd.Flags().Int64Var(&before, "before", 0, "go on from this `position`, as an earlier search suggests")
	return cmd.Command
}

func (p *printer) trail(t admin.Trail) {
	p.line("%s", display.Reach(t.Reach))
	if t.Reach.Next != 0 {
		p.line("To go on, add: --before %d --all", t.Reach.Next)
	}
	var events, stored, handled, discarded, sagas [][]string
	for _, e := range t.Events {
		seq, state := "", string(e.State)
		if e.Seq != 0 {
			seq = digits(e.Seq)
		}
		if !e.ResentAt.IsZero() {
			state += " (resent)"
		}
		events = append(events, []string{state, seq, e.EventID, e.Type, e.Topic, e.Key, display.Time(e.Time), display.Brief(e.Error, errorWidth)})
	}
	p.section([]string{"OUTBOX", "SEQ", "EVENT", "TYPE", "TOPIC", "KEY", "TIME", "ERROR"}, events)
	for _, m := range t.Stored {
		stored = append(stored, []string{m.State(), digits(m.ID), m.EventID, m.Type, m.Consumer, m.Handler, m.Key, reason(m.Error, m.Behind)})
	}
	p.section([]string{"INBOX", "ID", "EVENT", "TYPE", "CONSUMER", "HANDLER", "KEY", "ERROR"}, stored)
	for _, h := range t.Handled {
		handled = append(handled, []string{h.Consumer, h.Handler, h.EventID, display.Time(h.At)})
	}
	p.section([]string{"HANDLED BY", "HANDLER", "EVENT", "TIME"}, handled)
	for _, d := range t.Discarded {
		discarded = append(discarded, []string{d.By, display.Time(d.At), d.EventID, d.Consumer, d.Topic, d.Key, display.Brief(d.Error, errorWidth)})
	}
	p.section([]string{"DISCARDED BY", "TIME", "EVENT", "CONSUMER", "TOPIC", "KEY", "ERROR"}, discarded)
	for _, s := range t.Sagas {
		sagas = append(sagas, []string{s.Name, s.ID, string(s.Status), s.Current, display.Brief(s.Problem, errorWidth)})
	}
	p.section([]string{"SAGA", "ID", "STATUS", "STEP", "PROBLEM"}, sagas)
	if t.Empty() {
		p.line("Nothing was found. An id or a key must be given whole, in its own letter case.")
	}
}

const errorWidth = 80

// reason is why something waits, for a table.
func reason(failure string, behind int64) string {
	if behind != 0 {
		return "behind " + digits(behind)
	}
	return display.Brief(failure, errorWidth)
}
