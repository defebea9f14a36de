package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

// Nothing listens on these.
const (
	deadBroker   = "127.0.0.1:1"
	deadDatabase = "postgres://app@127.0.0.1:1/shop"
)

func TestVersion(t *testing.T) {
	t.Parallel()
	require.Regexp(t, `^millrace version \S+\n$`, start(t, nil, "--version").requireExit(t, 0).stdout.String())
}

func TestMistakesExitWith2AndSayWhatToDo(t *testing.T) {
	t.Parallel()
	const relay = "relay --database-url " + deadDatabase + " --brokers " + deadBroker
	for args, want := range map[string]string{
		"migrat":                       "Did you mean",
		"migrate --nope":               "unknown flag",
		"migrate now":                  "takes only flags",
		"migrate":                      "set DATABASE_URL",
		"migrate --print --schema a.b": "schema name",
		"migrate --print --schema=":    "leave the flag out",
		"dev --schema a.b":             "schema name",
		"migrate --database-url " + deadDatabase + "?sslmode=maybe": "sslmode is invalid",

		"migrate --database-url postgres://app:a@b@127.0.0.1:1/shop": "must be percent-encoded",

		"relay --brokers " + deadBroker:        "set DATABASE_URL",
		"relay --database-url " + deadDatabase: "set KAFKA_BROKERS",

		relay + " --brokers ,":                            "set KAFKA_BROKERS",
		relay + " --retention 7":                          "with its unit",
		relay + " --retention 0s":                         "above zero",
		relay + " --retention 1e9d":                       "above zero",
		relay + " --lease 1ms":                            "at least",
		relay + " --log-level loud":                       "debug, info, warn or error",
		relay + " --log-format xml":                       "text or json",
		relay + " --partitioner random":                   "java or sarama",
		relay + " --tls-ca missing.pem":                   "missing.pem",
		relay + " --tls-ca main.go":                       "no PEM certificate",
		relay + " --tls-cert client.pem":                  "--tls-key",
		relay + " --tls-ca= --lease 1ms":                  "leave the flag out",
		relay + " --sasl-mechanism OAuthBearer":           "in your own program",
		relay + " --sasl-user app":                        "--sasl-mechanism",
		relay + " --sasl-mechanism plain":                 "--sasl-user",
		relay + " --sasl-mechanism plain --sasl-user app": "KAFKA_SASL_PASSWORD",
		relay + " --sasl-mechanism gssapi --sasl-user app --sasl-password-file " + writeFile(t, []byte("secret")): "SCRAM-SHA-512",
	} {
		t.Run(strings.TrimPrefix(args, relay), func(t *testing.T) {
			t.Parallel()
			p := start(t, nil, strings.Fields(args)...).requireExit(t, exitUsage)
			require.Contains(t, p.stderr.String(), want)
			require.Empty(t, p.stdout.String())
		})
	}
}

func TestAURLParameterThatTheServerRefusesIsNotWaitedOut(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	for _, parameter := range []string{"schema=public", "currentSchema=app", "timezone=Mars"} {
		separator := "?"
		if strings.Contains(db.URL, "?") {
			separator = "&"
		}
		env := []string{"DATABASE_URL=" + db.URL + separator + parameter}
		p := start(t, env, "relay", "--schema", db.Schema, "--brokers", deadBroker).requireExit(t, exitUsage)
		require.Contains(t, p.stderr.String(), "remove that parameter of the database URL")
	}
}

func TestPasswordsAreNeverShown(t *testing.T) {
	t.Parallel()
	const url = "postgres://app:hunter2@127.0.0.1:1/shop"
	const key = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----"
	env := []string{"DATABASE_URL=" + url, "KAFKA_SASL_PASSWORD=hunter2"}
	for _, c := range []struct {
		code int
		args []string
	}{
		{0, []string{"relay", "--help"}},
		{exitFailure, []string{"migrate"}},
		{exitFailure, []string{"migrate", "--database-url", "host=127.0.0.1 port=1 password='hunter2 hunter2'"}},
		{exitUsage, []string{url}},
		{exitUsage, []string{"migrate", url}},
		{exitUsage, []string{"migrate", "-database-url=" + url}},
		{exitUsage, []string{"migrate", "--schema", url}},
		{exitUsage, []string{"migrate", "--schema", deadDatabase + "?password=a@hunter2"}},
		{exitUsage, []string{"migrate", "--schema", "postgres://127.0.0.1:1/shop?password=a@hunter2"}},
		{exitUsage, []string{"relay", "--brokers", deadBroker, "--tls-cert", "main.go", "--tls-key", key}},
		{exitUsage, []string{"relay", "--brokers", deadBroker, "--tls-cert", key, "--tls-key", key}},
		{exitUsage, []string{"relay", "--brokers", url}},
		{exitUsage, []string{"relay", "--brokers", "app:hunter2@127.0.0.1:1"}},
		{exitUsage, []string{"relay", "--sasl-password=hunter2"}},
		{exitUsage, []string{"migrate", "--database-url", url + "?sslmode=maybe"}},
		{exitUsage, []string{"migrate", "--database-url", "app:hunter2@127.0.0.1:1/shop"}},
		{exitUsage, []string{"migrate", "--database-url", "postgres://app:hunter2/hunter2@127.0.0.1:1/shop"}},
		{exitUsage, []string{"migrate", "--database-url", "postgres://127.0.0.1:1/hunter2@127.0.0.1:1/shop"}},
		{exitUsage, []string{"migrate", "--database-url", "postgres://app:hunter2@hunter2@127.0.0.1:1/shop"}},
		{exitUsage, []string{"migrate", "--database-url", "postgres://app:hunter2%hunter2@127.0.0.1:1/shop"}},
		{exitUsage, []string{"migrate", "--database-url", "jdbc:postgresql://127.0.0.1:1/shop?user=app&password=hunter2"}},
		{exitUsage, []string{"migrate", "--database-url", "host=127.0.0.1 port=1 password=hunter2 hunter2"}},
	} {
		t.Run(strings.Join(c.args, " "), func(t *testing.T) {
			t.Parallel()
			p := start(t, env, c.args...).requireExit(t, c.code)
			require.NotContains(t, p.stdout.String()+p.stderr.String(), "hunter2")
		})
	}
}
