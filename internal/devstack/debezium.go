package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// DebeziumVersion is the release that [StartDebezium] runs.
const DebeziumVersion = "3.7.1.Final"

const debeziumDependencies = `
    <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId><version>` + ApacheKafkaVersion + `</version></dependency>
    <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>` + DebeziumVersion + `</version></dependency>`

// DebeziumConfig says what Debezium reads and where it writes.
type DebeziumConfig struct {
	// DatabaseURL is of a role that may create publications and replication slots.
	DatabaseURL string
	Brokers     []string
	// Connectors holds the settings of each outbox router, such as
	// "table.include.list", by a name that its slot and publication also get.
	Connectors map[string]map[string]string
	// Worker holds settings of Kafka Connect, such as "producer.linger.ms".
	Worker map[string]string
	// JVM holds options for Java, such as "-Xmx256m".
	JVM []string
}

// Debezium is a standalone Kafka Connect worker that runs Debezium's PostgreSQL
// connector with its outbox event router.
type Debezium struct{ server *server }

// StartDebezium returns once every connector has its slot, which stays in the
// database afterwards. It needs what [StartApacheKafka] needs. The context bounds
// only the start.
func StartDebezium(ctx context.Context, cfg DebeziumConfig) (*Debezium, error) {
	jars, err := mavenJars(ctx, "debezium-"+DebeziumVersion+"-kafka-"+ApacheKafkaVersion, debeziumDependencies)
	if err != nil {
		return nil, err
	}
	d := &Debezium{}
	if d.server, err = newServer("Debezium", syscall.SIGKILL); err != nil {
		return nil, err
	}
	if err := d.start(ctx, cfg, jars); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Debezium) start(ctx context.Context, cfg DebeziumConfig, jars string) error {
	db, err := pgx.Connect(ctx, cfg.DatabaseURL)
	if err != nil {
		return fmt.Errorf("start Debezium: %w", err)
	}
	defer db.Close(ctx)
	ports, err := freePorts(1)
	if err != nil {
		return err
	}

	files := []string{"worker.properties"}
	err = writeProperties(filepath.Join(d.server.dir, files[0]), map[string]string{
		"bootstrap.servers":            strings.Join(cfg.Brokers, ","),
		"listeners":                    "http://" + loopback(ports[0]),
		"offset.storage.file.filename": "offsets",
		"plugin.discovery":             "service_load", // scanning the class path takes seconds
		"key.converter":                "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":              "org.apache.kafka.connect.storage.StringConverter",
	}, cfg.Worker)
	var slots []string
	for name, settings := range cfg.Connectors {
		slots, files = append(slots, name), append(files, name+".properties")
		err = errors.Join(err, writeProperties(filepath.Join(d.server.dir, name+".properties"), map[string]string{
			"name": name, "topic.prefix": name, "slot.name": name, "publication.name": name,

			"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
			"plugin.name":                 "pgoutput",
			"publication.autocreate.mode": "filtered",
			"snapshot.mode":               "no_data",
			"database.hostname":           db.Config().Host,
			"database.port":               strconv.Itoa(int(db.Config().Port)),
			"database.user":               db.Config().User,
			"database.password":           db.Config().Password,
			"database.dbname":             db.Config().Database,
			"transforms":                  "outbox",
			"transforms.outbox.type":      "io.debezium.transforms.outbox.EventRouter",
		}, settings))
	}
	if err != nil {
		return fmt.Errorf("configure Debezium: %w", err)
	}

	cmd := java(context.WithoutCancel(ctx), jars, cfg.JVM, "org.apache.kafka.connect.cli.ConnectStandalone", files...)
	detach(cmd, nil)
	return d.server.start(ctx, cmd, func(ctx context.Context) error {
		var streaming int
		err := db.QueryRow(ctx, `SELECT count(*) FROM pg_replication_slots
			WHERE slot_name = ANY($1) AND active AND confirmed_flush_lsn IS NOT NULL`, slots).Scan(&streaming)
		if err == nil && streaming < len(slots) {
			err = fmt.Errorf("%d of %d connectors are streaming", streaming, len(slots))
		}
		return err
	})
}

// Process returns the JVM, to measure it or to pause it.
func (d *Debezium) Process() *os.Process { return d.server.process }

// Close stops the worker and deletes its data. It may be called again.
func (d *Debezium) Close() { d.server.close() }
