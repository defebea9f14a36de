package outbox_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// refusal returns the error with which a relay does not start, and CheckWAL agrees.
func (r *rig) refusal(wal outbox.WALConfig) string {
	r.t.Helper()
	cfg := outbox.RelayConfig{Schema: r.Schema, Mode: outbox.ModeWAL, WAL: wal, Logger: testenv.Logger(r.t)}
	require.ErrorIs(r.t, outbox.CheckWAL(r.t.Context(), r.Pool, cfg), outbox.ErrWALSetup)
	relay, err := outbox.NewRelay(r.Pool, r.broker, cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	err = relay.Run(ctx)
	require.ErrorIs(r.t, err, outbox.ErrWALSetup)
	return err.Error()
}

// remedies returns the statement that ends each line of a refusal.
func remedies(refusal string) (statements []string) {
	for _, line := range strings.Split(refusal, "\n")[1:] {
		statements = append(statements, line[strings.LastIndex(line, ": ")+2:])
	}
	return statements
}

func TestAPublicationThatWouldHideEventsIsRefusedWithItsRemedy(t *testing.T) {
	t.Parallel()
	for want, definition := range map[string]string{
		"lacks the outbox table": `FOR TABLE {schema}.outbox_parked`,
		"leaves out inserts":     `FOR TABLE {schema}.outbox WITH (publish = 'update')`,
		"leaves out rows":        `FOR TABLE {schema}.outbox WHERE (seq > 5)`,
		"or columns":             `FOR TABLE {schema}.outbox (seq, id)`,
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := newWALRig(t)
			r.Exec(t, `CREATE PUBLICATION `+r.publication()+` `+definition)
			refusal := r.refusal(outbox.WALConfig{})
			require.Contains(t, refusal, want)
			r.Exec(t, remedies(refusal)[0])

			stop := r.relay(r.broker, unhurried)
			r.Exec(t, `INSERT INTO {schema}.outbox_parked VALUES (99, now(), 'of another table', 'elsewhere', NULL, '', '')`)
			r.commit(event("k", "a"))
			require.Equal(t, []string{"a"}, r.await(1))
			stop()
			require.Equal(t, "1", r.logged(stopped, 1)["events"])
		})
	}
}

func TestAChangeToThePublicationLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	r := newWALRig(t)
	r.start()
	alter := `ALTER PUBLICATION ` + r.publication()
	r.Exec(t, alter+` DROP TABLE {schema}.outbox`)
	r.commit(event("k", "unpublished"))
	r.Exec(t, alter+` ADD TABLE {schema}.outbox`)
	r.commit(event("k", "published"))
	require.Equal(t, []string{"unpublished", "published"}, r.await(2))

	r.logged(streaming, 2)
	r.Exec(t, alter+` SET (publish = '')`)
	r.commit(event("k", "last"))
	r.await(3)
	require.Eventually(t, func() bool {
		lines := r.log.all(notStreaming)
		return len(lines) > 0 && strings.Contains(lines[len(lines)-1]["error"], "leaves out inserts")
	}, patience, patience/1000)
}

func TestAnOrdinaryRoleIsToldAllThatItLacks(t *testing.T) {
	t.Parallel()
	r := privateRig(t, nil)
	admin := r.Database
	admin.Exec(t, `CREATE ROLE "the app" LOGIN PASSWORD 'secret';
		GRANT USAGE ON SCHEMA {schema} TO "the app"; GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO "the app";
		GRANT ALL ON ALL SEQUENCES IN SCHEMA {schema} TO "the app"`)
	cfg := r.Pool.Config()
	cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		conn.User, conn.Password = "the app", "secret"
		return nil
	}
	r.usePool(cfg)
	stop := r.relay(r.broker, outbox.RelayConfig{Mode: outbox.ModePoll})
	r.commit(event("k", "polled"))
	r.await(1)
	stop()

	statements := remedies(r.refusal(outbox.WALConfig{}))
	require.Equal(t, []string{
		r.SQL(`CREATE PUBLICATION ` + r.publication() + ` FOR TABLE {schema}.outbox WITH (publish = 'insert');`),
		`ALTER ROLE "the app" REPLICATION;`,
	}, statements)
	admin.Exec(t, statements[0])
	require.NoError(t, outbox.CheckWAL(t.Context(), r.Pool, outbox.RelayConfig{
		Schema: r.Schema, WAL: outbox.WALConfig{Connection: admin.Pool.Config()},
	}), "another role can replicate for it")
	admin.Exec(t, statements[1])
	r.start()
	r.logged(streaming, 1)
	r.commit(event("k", "streamed"))
	r.await(2)

	elsewhere := admin.Pool.Config()
	elsewhere.ConnConfig.Database = "template1"
	require.Contains(t, r.refusal(outbox.WALConfig{Connection: elsewhere}), "different databases")
}

func TestUnfitServerSettingsAreAllNamed(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t, devstack.PostgresConfig{Settings: map[string]string{
		"wal_level": "minimal", "max_wal_senders": "0", "max_replication_slots": "0",
		"synchronous_standby_names": "*", "synchronous_commit": "local",
	}})
	refusal := rigOn(t, db).refusal(outbox.WALConfig{})
	for _, want := range []string{"wal_level = logical;", "max_wal_senders = 10;", "max_replication_slots = 10;", "synchronous_standby_names ="} {
		require.Contains(t, refusal, "ALTER SYSTEM SET "+want)
	}
}

func TestSchemasOfOneDatabaseStreamApart(t *testing.T) {
	t.Parallel()
	server := privateRig(t, nil)
	var rigs []*rig
	for _, last := range []string{"a", "b"} {
		db := server.Database
		db.Schema = strings.Repeat("s-", 31) + last
		require.NoError(t, millrace.Migrate(t.Context(), db.Pool, millrace.MigrateConfig{Schema: db.Schema}))
		require.NoError(t, outbox.CheckWAL(t.Context(), db.Pool, outbox.RelayConfig{Schema: db.Schema}))
		require.Len(t, rigs, int(db.Int(t, `SELECT count(*) FROM pg_publication`)), "the check made a publication")
		r := rigOn(t, db)
		r.relay(r.broker, outbox.RelayConfig{Mode: outbox.ModeWAL})
		rigs = append(rigs, r)
	}
	for _, r := range rigs {
		r.commit(event("k", r.Schema))
		require.Equal(t, []string{r.Schema}, r.await(1))
	}
}
