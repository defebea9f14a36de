package middleware_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// The broker does not deliver an acked message again, so a crash must not take back its commit.
func TestWhatIsAckedHasCommittedDurably(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{"off": "on", "local": "local"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testenv.DB(t).Direct(t), onPgxWith(func(c *pgx.ConnConfig) { c.RuntimeParams["synchronous_commit"] = setting }))
			for _, table := range []string{"processed_events", "inbox"} {
				r.Exec(t, `ALTER TABLE {schema}.`+table+` ADD durability text DEFAULT current_setting('synchronous_commit')`)
			}
			r.handle(r.effectThen(func(_ context.Context, m *message.Message) error {
				if m.UUID == "stored" {
					return inbox.Permanent(errBroken)
				}
				return nil
			}))
			r.deliver(msg("a", "handled"), msg("b", "stored"))
			require.Equal(t, []string{want}, r.strings(`SELECT durability FROM {schema}.processed_events`))
			require.Equal(t, []string{want}, r.strings(`SELECT durability FROM {schema}.inbox`))
		})
	}
}

func TestAHandlerThatRolledBackByStatementIsNotAcked(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		err := r.once(noInbox).Handle(func(ctx context.Context, tx outbox.Tx, _ *message.Message) error {
			_, err := tx.Exec(ctx, "ROLLBACK")
			return err
		})(msg("k", "a"))
		require.Error(t, err)
		require.Regexp(t, "ended by a COMMIT or ROLLBACK|pq: unexpected transaction status", err.Error())
	})
}
