package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

func statusCommand() *cobra.Command {
	var check bool
	cmd := operate(&cobra.Command{
		Use:   "status",
		Short: "Show the backlog, the leader, consumers, sagas and what is stuck",
		Long: "Show the backlog, the leader, consumers, sagas, table sizes and what is stuck.\n" +
			"It reads a bounded number of rows: ~ marks an estimate, and + a count that stopped early.",
		Example: "  millrace status\n  millrace status --json | jq .outbox.pending",
		Args:    noArguments,
	}, func(ctx context.Context, op operation) error {
		status, err := op.Status(ctx)
		if err != nil {
			return err
		}
		trouble := status.Trouble()
		if op.json {
			op.value(struct {
				admin.Status
				PendingSeconds float64         `json:"oldest_pending_seconds"`
				Healthy        bool            `json:"healthy"`
				Trouble        []admin.Finding `json:"trouble"`
			}{status, status.Age(status.Outbox.OldestPending).Seconds(), admin.Healthy(trouble), trouble})
		} else {
			op.status(status, trouble)
		}
		if check && !admin.Healthy(trouble) {
			return errTrouble
		}
		return nil
	})
	cmd.Flags().BoolVar(&check, "check", false, "exit with 3 if there is a problem")
	return cmd.Command
}

func (p *printer) status(s admin.Status, trouble []admin.Finding) {
	o := s.Outbox
	withAge := func(count string, oldest time.Time) string {
		if oldest.IsZero() {
			return count
		}
		return fmt.Sprintf("%s, the oldest for %s", count, display.Age(s.Age(oldest)))
	}
	relay := "none is running"
	if o.Leader != nil {
		relay = fmt.Sprintf("%s; its lease lasts %s more", o.Leader.Holder, display.Age(o.Leader.ExpiresAt.Sub(s.At)))
	}
	p.table(nil, [][]string{
		{"Schema", s.Schema},
		{"Relay", relay},
		{"Pending", withAge(display.Estimated(o.Pending, o.PendingEstimated), o.OldestPending)},
		{"Parked", withAge(display.Capped(o.Parked, o.ParkedCapped), o.OldestParked)},
		{"Delayed", display.Capped(o.Delayed, o.DelayedCapped)},
		{"Overdue", withAge(display.Capped(o.Overdue, o.OverdueCapped), o.OldestOverdue)},
		{"Open gaps", withAge(display.Number(o.Gaps), o.OldestGap)},
	})

	p.section(handlerHeader, handlerRows(s.Handlers, s.At))
	var consumers, sagas, tables [][]string
	for _, c := range s.Consumers {
		consumers = append(consumers, []string{
			c.Name, display.Capped(c.Stored, c.StoredCapped), display.Capped(c.DeadLetters, c.DeadLettersCapped), display.When(c.OldestHeld, s.At),
		})
	}
	p.section([]string{"CONSUMER", "STORED", "DEAD LETTERS", "OLDEST KEY HELD"}, consumers)
	for _, c := range s.Sagas {
		if c.Count > 0 {
			sagas = append(sagas, []string{string(c.Status), display.Capped(c.Count, c.Capped)})
		}
	}
	p.section([]string{"SAGAS", "COUNT"}, sagas)
	for _, t := range s.Tables {
		if t.Rows > 0 || t.Name == "outbox" {
			tables = append(tables, []string{t.Name, display.Estimated(t.Rows, true), display.Bytes(t.Bytes)})
		}
	}
	p.section([]string{"TABLE", "ROWS", "SIZE"}, tables)

	p.line("")
	if len(trouble) == 0 {
		trouble = []admin.Finding{{Level: admin.OK, Summary: "Nothing is stuck"}}
	}
	p.findings(trouble)
}
