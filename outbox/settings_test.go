package outbox_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
)

const year = 365 * 24 * time.Hour

// addSent puts events of these ages, oldest first, in the log as sent.
func (r *rig) addSent(ages ...string) {
	for _, age := range ages {
		r.commit(event("k", age))
	}
	r.Exec(r.t, `UPDATE {schema}.outbox SET created_at = now() - id::interval; UPDATE {schema}.outbox_cursor SET high = (SELECT max(seq) FROM {schema}.outbox)`)
}

func TestARelayThatIsGivenNoSettingsUsesTheSchemas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `INSERT INTO {schema}.outbox_lease VALUES (true, 'another', '', 'infinity')`)
	stop := r.relay(r.broker, outbox.RelayConfig{Retention: year, Format: outbox.FormatDebezium})
	r.logged("relay is standing by", 1)
	stop()
	r.Exec(t, `DELETE FROM {schema}.outbox_lease`)

	r.addSent("400 days", "30 days")
	topics := make(chan string, 1)
	r.intercept(func(topic string, _ *message.Message) error { topics <- topic; return nil })
	stop = r.start()
	r.until(`NOT EXISTS (SELECT FROM {schema}.outbox WHERE id = '400 days')`)
	require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))
	r.commit(event("k", "new"))
	require.Equal(t, "outbox.event.orders", <-topics)
	stop()
	store, err := outbox.NewStore(r.Pool, r.Schema)
	require.NoError(t, err)
	inUse, err := store.Topics(t.Context(), "")
	require.NoError(t, err)
	require.Equal(t, []string{"outbox.event.orders"}, inUse)

	r.relay(r.broker, outbox.RelayConfig{Retention: time.Hour, Format: outbox.FormatMillrace})
	r.until(`NOT EXISTS (SELECT FROM {schema}.outbox WHERE id = '30 days')`)
	r.commit(event("k", "newer"))
	require.Equal(t, "orders", <-topics)
}

func TestTheUpgradeKeepsWhatAnEarlierRelayRetained(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.addSent("29 days 1 hour")
	r.Exec(t, `DROP TABLE {schema}.outbox_settings, {schema}.outbox_topics; ALTER TABLE {schema}.outbox_parked DROP waits_for;
		DELETE FROM {schema}.millrace_migrations WHERE version IN (8, 12);
		GRANT SELECT, UPDATE ON {schema}.outbox_lease TO PUBLIC`)
	require.NoError(t, millrace.Migrate(t.Context(), r.Pool, millrace.MigrateConfig{Schema: r.Schema}))
	r.start()
	require.Equal(t, "720h0m0s", r.logged("relay is leading", 1)["retention"])
	require.EqualValues(t, 1, r.Int(t, `SELECT has_table_privilege('public', '{schema}.outbox_settings', 'UPDATE')::int`), "grants carry over")
	require.EqualValues(t, 1, r.Int(t, `SELECT has_table_privilege('public', '{schema}.outbox_topics', 'UPDATE')::int`))
}
