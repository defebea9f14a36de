// Package debezium runs a standalone Kafka Connect worker with Debezium's
// PostgreSQL connector and its outbox event router.
package debezium

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/devstack"
)

// Version is the release that [Start] runs.
const Version = "3.7.1.Final"

const dependencies = `
    <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId><version>` + devstack.ApacheKafkaVersion + `</version></dependency>
    <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>` + Version + `</version></dependency>`

// Config says what Debezium reads and where it writes.
type Config struct {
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

// Start returns once every connector has its slot, which stays in the database
// afterwards. It needs Java and Maven. The context bounds only the start.
func Start(ctx context.Context, cfg Config) (*devstack.JavaServer, error) {
	db, err := pgx.Connect(ctx, cfg.DatabaseURL)
	if err != nil {
		return nil, fmt.Errorf("start Debezium: %w", err)
	}
	defer db.Close(ctx)

	files := []string{"worker.properties"}
	properties := map[string]map[string]string{files[0]: cfg.worker()}
	var slots []string
	for name := range cfg.Connectors {
		file := name + ".properties"
		slots, files = append(slots, name), append(files, file)
		properties[file] = cfg.connector(name, db.Config())
	}
	return devstack.StartJava(ctx, devstack.JavaConfig{
		Name: "Debezium", Release: "debezium-" + Version + "-kafka-" + devstack.ApacheKafkaVersion, Dependencies: dependencies,
		Options: cfg.JVM, Class: "org.apache.kafka.connect.cli.ConnectStandalone", Args: files, Properties: properties,
		Ready: func(ctx context.Context) error {
			var streaming int
			err := db.QueryRow(ctx, `SELECT count(*) FROM pg_replication_slots
				WHERE slot_name = ANY($1) AND active AND confirmed_flush_lsn IS NOT NULL`, slots).Scan(&streaming)
			if err == nil && streaming < len(slots) {
				err = fmt.Errorf("%d of %d connectors are streaming", streaming, len(slots))
			}
			return err
		},
	})
}

func (c Config) worker() map[string]string {
	settings := map[string]string{
		"bootstrap.servers":            strings.Join(c.Brokers, ","),
		"listeners":                    "http://127.0.0.1:0",
		"offset.storage.file.filename": "offsets",
		"plugin.discovery":             "service_load", // scanning the class path takes seconds
		"key.converter":                "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":              "org.apache.kafka.connect.storage.StringConverter",
	}
	maps.Copy(settings, c.Worker)
	return settings
}

func (c Config) connector(name string, db *pgx.ConnConfig) map[string]string {
	settings := map[string]string{
		"name": name, "topic.prefix": name, "slot.name": name, "publication.name": name,

		"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":                 "pgoutput",
		"publication.autocreate.mode": "filtered",
		"snapshot.mode":               "no_data",
		"database.hostname":           db.Host,
		"database.port":               strconv.Itoa(int(db.Port)),
		"database.user":               db.User,
		"database.password":           db.Password,
		"database.dbname":             db.Database,
		"transforms":                  "outbox",
		"transforms.outbox.type":      "io.debezium.transforms.outbox.EventRouter",
	}
	maps.Copy(settings, c.Connectors[name])
	return settings
}
