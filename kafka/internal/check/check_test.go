package check_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/kafka/internal/check"
)

func TestBrokersBecomeHostsWithPorts(t *testing.T) {
	brokers, err := check.Brokers([]string{" kafka_1.example:9093,kafka\r\n", "[::1]:19092 [::1] ::1 127.0.0.1"})
	require.NoError(t, err)
	require.Equal(t, []string{"kafka_1.example:9093", "kafka:9092", "[::1]:19092", "[::1]:9092", "[::1]:9092", "127.0.0.1:9092"}, brokers)
}

func TestAListInAnotherSyntaxIsRefusedWithItsCause(t *testing.T) {
	for list, cause := range map[string]string{
		"[a:9092]":             "brackets",
		"[a:9092, b:9092]":     "brackets",
		"[a]:9092":             "brackets",
		`["a:9092"]`:           "quotes",
		"'a:9092'":             "quotes",
		"a:9092;b:9092":        "semicolons",
		"\uFEFFa:9092":         "byte order mark",
		"a\u200B:9092":         "ASCII",
		"${BROKERS}":           "ASCII",
		"BROKERS=a:9092":       "ASCII",
		"a:9092:9093":          "ASCII",
		"a:":                   "port",
		"a:0":                  "port",
		"a:90920":              "port",
		"PLAINTEXT://a:9092":   "scheme",
		"ann:secret@kafka:909": "credentials",
	} {
		_, err := check.Brokers([]string{list})
		require.ErrorContains(t, err, cause, list)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestAGroupWithStrayCharactersIsRefused(t *testing.T) {
	for _, group := range []string{"billing\r", " billing", "\uFEFFbilling", `"billing"`, "bil\x00ling", "caf\xe9"} {
		require.ErrorContains(t, check.Group(group), "remove them", "%q", group)
	}
	require.NoError(t, check.Group("Billing team/café"))
}
