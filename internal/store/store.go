// Package store holds all SQL on a consumer's tables: the claims that say an event has had
// its effect, and the inbox of stored messages. No other package reads or writes them.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

const (
	// DefaultRetention is over twice the 14 days for which Kafka may keep a record by default.
	DefaultRetention = 30 * 24 * time.Hour
	// MinRetention is the least time for which a claim is kept.
	MinRetention     = time.Hour
	maxConsumerBytes = 200
)

// Consumer is the claims and stored messages that are kept under one name.
type Consumer struct {
	DB        pg.DB
	Schema    pg.Schema
	Name      string
	Retention time.Duration
	Log       *slog.Logger
	// Pruner runs [Consumer.Prune].
	Pruner *pg.Janitor

	// These are used for every message, so the schema is filled in once.
	lookUpSQL, claimOneSQL, claimManySQL string
}

// New checks the settings that all of a consumer's configs have in common.
func New(db pg.DB, schemaName, name string, retention time.Duration, log *slog.Logger) (*Consumer, error) {
	schema, err := pg.ParseSchema(schemaName)
	name = setting.Trim(name)
	switch {
	case err != nil:
		return nil, err
	case name == "":
		return nil, errors.New("set Consumer to a name that will not change, such as the service's")
	case len(name) > maxConsumerBytes || !pg.IsText(name):
		return nil, fmt.Errorf("the Consumer name must be text of at most %d bytes", maxConsumerBytes)
	}
	if err := setting.CheckDuration("Retention", retention, MinRetention); err != nil {
		return nil, err
	}
	c := &Consumer{
		DB: db, Schema: schema, Name: name,
		Retention:    cmp.Or(retention, DefaultRetention),
		Log:          cmp.Or(log, slog.Default()).With("consumer", name),
		lookUpSQL:    schema.SQL(lookUpSQL),
		claimOneSQL:  schema.SQL(claimOneSQL),
		claimManySQL: schema.SQL(claimManySQL),
	}
	c.Pruner = pg.NewJanitor(c.Log, "prune processed_events", c.Prune)
	return c, nil
}
