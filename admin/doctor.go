package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/outbox"
)

// DoctorConfig says what to check beyond the database. The zero value is ready to use.
type DoctorConfig struct {
	// Broker is asked about topics, and is a *kafka.Publisher as a rule. If it is nil
	// those checks are skipped.
	Broker Broker
	// Topics are checked along with those of recent and parked events.
	Topics []string
	// Relay is the relay's config. Its Format gives the topics' names, and with
	// outbox.ModeWAL the prerequisites of that mode are checked.
	Relay outbox.RelayConfig
	// DedupWindow is the shortest Retention of the topics' consumers. If zero it is
	// read from this schema's claims, or is the default if there are none.
	DedupWindow time.Duration
	// OldWriter is how long a transaction with events may stay open; a minute if zero.
	OldWriter time.Duration
}

func (cfg DoctorConfig) check() error {
	return cmp.Or(
		setting.CheckDuration("DoctorConfig.DedupWindow", cfg.DedupWindow, time.Second),
		setting.CheckDuration("DoctorConfig.OldWriter", cfg.OldWriter, time.Millisecond),
	)
}

// Broker is what [Admin.Doctor] asks about topics. A *kafka.Publisher is one.
type Broker interface {
	// DescribeTopic fails only if the broker cannot be asked.
	DescribeTopic(ctx context.Context, name string) (outbox.TopicInfo, error)
}

// Doctor makes every check and changes nothing. Whatever keeps it from checking, such
// as a database that cannot be reached, is a finding too.
func (a *Admin) Doctor(ctx context.Context, cfg DoctorConfig) []Finding {
	if err := cfg.check(); err != nil {
		return []Finding{{
			Check: "config", Level: Problem, Summary: "Nothing was checked", Cause: err.Error() + ".", Remedy: "Correct the setting.",
		}}
	}
	pending, err := millrace.PendingMigrations(ctx, a.pool, millrace.MigrateConfig{Schema: a.Schema()})
	if err != nil {
		return []Finding{failed("database", err)}
	}
	if len(pending) > 0 {
		return []Finding{{
			Check: "migrations", Level: Problem, Summary: display.Count(len(pending), "migration") + " pending",
			Cause:  fmt.Sprintf("Schema %s lacks %s. The other checks need its tables.", a.schema, strings.Join(pending, ", ")),
			Remedy: fmt.Sprintf("Run `millrace migrate --schema %s`, or name the right schema with --schema.", a.schema),
		}}
	}
	found := []Finding{{Check: "migrations", Level: OK, Summary: fmt.Sprintf("Schema %s is up to date", a.schema)}}
	status, err := a.Status(ctx)
	if err != nil {
		return append(found, failed("database", err))
	}
	found = append(found, status.findings()...)
	found = append(found, a.checkWriters(ctx, status, cmp.Or(cfg.OldWriter, time.Minute))...)
	found = append(found, a.checkSequence(ctx), a.checkWAL(ctx, cfg.Relay))
	return append(found, a.checkTopics(ctx, cfg)...)
}

func failed(check string, err error) Finding {
	return Finding{
		Check: check, Level: Problem, Summary: "The database could not be checked", Cause: display.Lines(err.Error()),
		Remedy: "See that PostgreSQL is up at the address given, and that this role may read the schema's tables and sequences.",
	}
}

func (a *Admin) checkWriters(ctx context.Context, status Status, old time.Duration) (found []Finding) {
	writers, err := a.Outbox.OpenWriters(ctx)
	if err != nil {
		return []Finding{failed("writers", err)}
	}
	for _, w := range writers {
		f := Finding{
			Check: "writers", Level: Warning,
			Cause: "It has added events and has not ended, so their place in the log is a gap that must stay open. " +
				"Other events are still sent, but none after the gap is deleted, and the table grows.",
			Remedy: fmt.Sprintf("Have it commit or roll back. To end it, and lose its work: `SELECT pg_terminate_backend(%d);`", w.PID),
		}
		who := fmt.Sprintf("Process %d (user %q, application %q)", w.PID, w.User, w.Application)
		if w.PID == 0 {
			who = fmt.Sprintf("Prepared transaction %q", w.Prepared)
			name := strings.ReplaceAll(display.Line(w.Prepared), "'", "''")
			f.Remedy = fmt.Sprintf("Have its transaction manager finish it, or run `COMMIT PREPARED '%s';` or `ROLLBACK PREPARED '%[1]s';`", name)
		}
		switch gap := status.Age(status.Outbox.OldestGap); {
		case status.Age(w.Started) >= old:
			f.Summary = fmt.Sprintf("%s has been writing for %s", who, display.Age(status.Age(w.Started)))
		case w.Started.IsZero() && gap >= old:
			f.Summary = fmt.Sprintf("%s may hold a gap that has been open for %s", who, display.Age(gap))
			f.Remedy = "Run this again as its user, or as a role with pg_read_all_stats, to see how old it is. " + f.Remedy
		default:
			continue
		}
		found = append(found, f)
	}
	if found == nil {
		return []Finding{{Check: "writers", Level: OK, Summary: "No old transaction holds a gap"}}
	}
	return found
}

func (a *Admin) checkSequence(ctx context.Context) Finding {
	next, taken, err := a.Outbox.Sequence(ctx)
	if err != nil {
		return failed("sequence", err)
	}
	altered, err := a.Outbox.SequenceAltered(ctx)
	switch {
	case err != nil:
		return failed("sequence", err)
	case next > taken && altered:
		return Finding{
			Check: "sequence", Level: Problem, Summary: "The sequence has been altered",
			Cause: "The outbox needs one that counts up by one, with no cache and no end. " +
				"Writers must skip what they have cached, which slows them and the relay, and are refused where they cannot.",
			Remedy: a.schema.SQL("Run `ALTER SEQUENCE {schema}.outbox_seq AS bigint INCREMENT 1 CACHE 1 NO MAXVALUE NO CYCLE;`"),
		}
	case next > taken:
		return Finding{Check: "sequence", Level: OK, Summary: "The sequence is ahead of the cursor"}
	}
	return Finding{
		Check: "sequence", Level: Problem, Summary: fmt.Sprintf("The sequence is at %d, but the log has passed %d", next, taken),
		Cause:  "It was restarted, or was left behind by a restore or by logical replication. Writers are refused, as their events would never be sent.",
		Remedy: a.schema.SQL(fmt.Sprintf("Run `SELECT setval('{schema}.outbox_seq', greatest(max(seq), %d)) FROM {schema}.outbox;`", taken)),
	}
}

func (a *Admin) checkWAL(ctx context.Context, relay outbox.RelayConfig) Finding {
	if !strings.EqualFold(setting.Trim(string(relay.Mode)), string(outbox.ModeWAL)) {
		return Finding{Check: "wal", Level: Skipped, Summary: "WAL prerequisites: checked with --mode wal"}
	}
	relay.Schema = a.Schema()
	switch err := outbox.CheckWAL(ctx, a.pool, relay); {
	case errors.Is(err, outbox.ErrWALSetup):
		_, remedies, _ := strings.Cut(err.Error(), "\n")
		return Finding{
			Check: "wal", Level: Problem, Summary: "WAL mode is not set up",
			Cause: "The server or the role lacks what logical replication needs, so a relay in WAL mode will not start.", Remedy: display.Lines(remedies),
		}
	case err != nil:
		return failed("wal", err)
	}
	return Finding{Check: "wal", Level: OK, Summary: "WAL mode has what it needs"}
}
