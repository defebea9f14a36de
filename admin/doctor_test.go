package admin_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func diagnose(t *testing.T, a *admin.Admin, cfg admin.DoctorConfig, check string) admin.Finding {
	t.Helper()
	findings := a.Doctor(t.Context(), cfg)
	for _, f := range findings {
		if f.Level == admin.Problem || f.Level == admin.Warning {
			require.NotEmpty(t, f.Cause, f.Summary)
			require.NotEmpty(t, f.Remedy, f.Summary)
		}
	}
	i := slices.IndexFunc(findings, func(f admin.Finding) bool { return f.Check == check })
	require.GreaterOrEqual(t, i, 0, "%+v", findings)
	return findings[i]
}

// command is the first thing that a remedy says to run.
func command(f admin.Finding) string { return strings.Split(f.Remedy, "`")[1] }

func TestDoctorNamesPendingMigrations(t *testing.T) {
	t.Parallel()
	a, err := admin.New(testenv.EmptyDB(t).Pool, admin.Config{Schema: testenv.Name(t)})
	require.NoError(t, err)
	require.Contains(t, diagnose(t, a, admin.DoctorConfig{}, "migrations").Cause, "0001_outbox.sql")

	s := scene.New(t)
	require.Equal(t, admin.OK, diagnose(t, s.Admin, admin.DoctorConfig{}, "migrations").Level)
	s.Exec(t, `DELETE FROM {schema}.millrace_migrations WHERE version = 5`)
	f := diagnose(t, s.Admin, admin.DoctorConfig{}, "migrations")
	require.Equal(t, "1 migration pending", f.Summary)
	require.Equal(t, "millrace migrate --schema "+s.Schema, command(f))
}

func TestDoctorsRemedyMendsASequenceBehindTheCursor(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	require.Equal(t, admin.OK, diagnose(t, s.Admin, admin.DoctorConfig{}, "sequence").Level)
	s.Add(outbox.Event{ID: "1", Topic: scene.Orders}, outbox.Event{ID: "2", Topic: scene.Orders})
	s.Relay()
	s.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq RESTART WITH 2`)
	f := diagnose(t, s.Admin, admin.DoctorConfig{}, "sequence")
	require.Equal(t, admin.Problem, f.Level)

	s.Exec(t, command(f))
	require.True(t, admin.Healthy(s.Admin.Doctor(t.Context(), admin.DoctorConfig{})))
	s.Add(outbox.Event{ID: "3", Topic: scene.Orders})
	s.AwaitSent("1", "2", "3")
}

func TestDoctorRefusesADurationWithoutItsUnit(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	for _, cfg := range []admin.DoctorConfig{{DedupWindow: 14}, {OldWriter: 60_000}} {
		require.Contains(t, diagnose(t, s.Admin, cfg, "config").Cause, "a unit such as time.Second may be missing")
	}
}

func TestDoctorsRemedyMendsAnAlteredSequence(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	for _, change := range []string{"CACHE 100", "INCREMENT -1", "MAXVALUE 1000 CYCLE"} {
		s.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq `+change)
		f := diagnose(t, s.Admin, admin.DoctorConfig{}, "sequence")
		require.Equal(t, admin.Problem, f.Level, change)
		s.Exec(t, command(f))
		require.Equal(t, admin.OK, diagnose(t, s.Admin, admin.DoctorConfig{}, "sequence").Level)
	}
}

func TestDoctorsRemedyEndsAnOldWriter(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	tx := openWriter(t, s)
	s.Add(outbox.Event{Topic: scene.Orders})
	s.Relay()
	require.Equal(t, admin.OK, diagnose(t, s.Admin, admin.DoctorConfig{}, "writers").Level, "it is young")

	f := diagnose(t, s.Admin, admin.DoctorConfig{OldWriter: time.Millisecond}, "writers")
	require.Contains(t, f.Summary, fmt.Sprintf("Process %d ", testenv.PID(t, tx)))
	s.Exec(t, command(f))
	s.Await(1, `SELECT isempty(gaps)::int FROM {schema}.outbox_cursor`)
}

func TestDoctorOnAServerOfItsOwn(t *testing.T) {
	t.Parallel()
	db, server := testenv.PrivateDB(t, devstack.PostgresConfig{Settings: map[string]string{"wal_level": "replica"}})
	a, err := admin.New(db.Pool, admin.Config{Schema: db.Schema})
	require.NoError(t, err)

	require.Equal(t, admin.Skipped, diagnose(t, a, admin.DoctorConfig{}, "wal").Level)
	f := diagnose(t, a, admin.DoctorConfig{Relay: outbox.RelayConfig{Mode: outbox.ModeWAL}}, "wal")
	require.Equal(t, admin.Problem, f.Level)
	require.Contains(t, f.Remedy, "ALTER SYSTEM SET wal_level = logical")

	db.Exec(t, `BEGIN; SELECT {schema}.enqueue('orders', ''); PREPARE TRANSACTION 'it''s late'`)
	db.Exec(t, `SELECT pg_sleep(0.002)`) // so that it is older than OldWriter
	impatient := admin.DoctorConfig{OldWriter: time.Millisecond}
	db.Exec(t, command(diagnose(t, a, impatient, "writers")))
	require.Equal(t, admin.OK, diagnose(t, a, impatient, "writers").Level)
	require.Equal(t, admin.Problem, diagnose(t, a, impatient, "relay").Level)

	server.Close()
	require.Equal(t, admin.Problem, diagnose(t, a, impatient, "database").Level)
}

func TestDoctorChecksTopics(t *testing.T) {
	t.Parallel()
	cluster, err := devstack.StartFakeKafka(kfake.NumBrokers(3))
	require.NoError(t, err)
	defer cluster.Close()
	client, err := kadm.NewOptClient(kgo.SeedBrokers(cluster.Brokers...))
	require.NoError(t, err)
	defer client.Close()
	create := func(name string, replicas int16, setting, value string) {
		_, err := client.CreateTopic(t.Context(), 1, replicas, map[string]*string{"min.insync.replicas": new("2"), setting: &value}, name)
		require.NoError(t, err)
	}
	create("sound", 3, "cleanup.policy", "delete")
	create("small", 3, "max.message.bytes", "500000")
	create("compacted", 3, "cleanup.policy", "compact")
	create("lone", 1, "cleanup.policy", "delete")
	create("trusting", 3, "cleanup.policy", "delete")
	_, err = client.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "min.insync.replicas", Value: new("1")}}, "trusting")
	require.NoError(t, err)
	create("long", 3, "retention.ms", fmt.Sprint((30 * 24 * time.Hour).Milliseconds()))
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.Brokers, Timeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer publisher.Close()

	s := scene.New(t)
	s.Add(outbox.Event{Topic: "absent"}, outbox.Event{Topic: "sound"})
	aboutTopics := func(cfg admin.DoctorConfig) (found []string) {
		cfg.Broker = publisher
		for _, f := range s.Admin.Doctor(t.Context(), cfg) {
			if f.Subject != "" {
				found = append(found, fmt.Sprint(f.Subject, " ", f.Check, " ", f.Level))
			}
		}
		return found
	}
	require.Equal(t, []string{
		"absent topic-missing problem", "compacted topic-compaction warning", "compacted topic-retention warning",
		"lone topic-replication problem", "long topic-retention warning", "small topic-size warning", "sound topics ok",
		"trusting topic-replication warning",
	}, aboutTopics(admin.DoctorConfig{Topics: []string{"small", " compacted", "lone", "long", "trusting", "sound"}}))

	// Asking did not create the topic, and the window is that of the schema's claims.
	s.Exec(t, `INSERT INTO {schema}.processed_events VALUES ('brief', 'e', '', now(), now(), now() + interval '1 day')`)
	require.Equal(t, []string{"absent topic-missing problem", "sound topic-retention warning"}, aboutTopics(admin.DoctorConfig{}))
	// By default a record is kept for 7 days after its segment, of 7 days too, is closed.
	require.Contains(t, aboutTopics(admin.DoctorConfig{DedupWindow: 8 * 24 * time.Hour}), "sound topic-retention warning")
	require.Contains(t, aboutTopics(admin.DoctorConfig{DedupWindow: 15 * 24 * time.Hour}), "sound topics ok")
	require.Contains(t, aboutTopics(admin.DoctorConfig{Relay: outbox.RelayConfig{Format: outbox.FormatDebezium}}), "outbox.event.sound topic-missing problem")

	cluster.Close()
	require.Equal(t, admin.Problem, diagnose(t, s.Admin, admin.DoctorConfig{Broker: publisher}, "broker").Level)
}
