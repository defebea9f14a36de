// Package connect reads how to reach PostgreSQL and Kafka from variables and secret files.
// The command and whole services both use it, so they take and refuse the same settings.
//
// Its errors name the setting and the cause, and never show a password.
package connect

import (
	"os"

	"github.com/millrace-go/millrace/internal/setting"
)

// The variables for the database. Those for Kafka are in [KafkaFromEnv].
const (
	DatabaseVariable = "DATABASE_URL"
	SchemaVariable   = "MILLRACE_SCHEMA"
)

// Variable returns an environment variable without the space, quotes and byte order mark that
// env files leave around it. It is not for passwords: see [Secret].
func Variable(name string) string { return setting.Unquote(os.Getenv(name)) }
