package connect

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestDatabaseAddressesAreReadAsEnvFilesLeaveThem(t *testing.T) {
	const url = "postgres://app:a;port=b@db:6432/shop"
	for _, given := range []string{
		url, `"` + url + `"`, "'" + url + "'\r", "\uFEFF" + url + " \r\n",
		`host=db port=6432 dbname=shop user=app password='a;b=c'`, `"host=db port=6432 dbname=shop user=app"`,
	} {
		cfg, err := Database("DATABASE_URL", given)
		require.NoError(t, err, "%q", given)
		conn := cfg.ConnConfig
		assert.Equal(t, []any{"db", uint16(6432), "shop", "app"}, []any{conn.Host, conn.Port, conn.Database, conn.User}, "%q", given)
	}
}

func TestOtherSyntaxesAreRefusedAndNotTakenToTheDefaultServer(t *testing.T) {
	for given, cause := range map[string]string{
		"Host=db;Port=5432;Database=shop;Username=app;Password=hunter2": ".NET",
		"Server=db:5432; User Id=app; Password=hunter2;":                ".NET",
		"password=hunter2;host=db":                                      ".NET",
		"Driver={PostgreSQL};Server=db;Pwd=hunter2":                     "ODBC",
		"host=db;Pooling=true":                                          "its host has a ;",
		"Host=db Password=hunter2":                                      `"Host" is not one of its keywords`,
		"postgres:///shop?Server=db":                                    `"Server" is not one of its keywords`,
		"jdbc:postgresql://db/shop?user=app&password=hunter2":           "JDBC",
		"DATABASE_URL=postgres://app:hunter2@db/shop":                   "name of a variable",
		"export DATABASE_URL='host=db password=hunter2'":                "name of a variable",
		`"postgres://app:hunter2@db/shop`:                               "quote",
		"postgresql+psycopg2://app:hunter2@db/shop?sslmode=require":     "start with postgres://",
		`""`: "empty",
	} {
		_, err := Database("DATABASE_URL", given)
		if assert.ErrorContains(t, err, cause, given) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

var windowsEncodings = []encoding.Encoding{
	unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

func save(t *testing.T, as encoding.Encoding, text string) string {
	t.Helper()
	content, err := as.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestSecretFilesAreReadAsWindowsSavesThem(t *testing.T) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	cert, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)

	for _, as := range windowsEncodings {
		certFile := save(t, as, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
		t.Setenv("KAFKA_BROKERS", `"kafka:9093"`)
		t.Setenv("KAFKA_TLS_CA", `"`+certFile+`"`)
		t.Setenv("KAFKA_TLS_CERT", certFile+"\r")
		t.Setenv("KAFKA_TLS_KEY", save(t, as, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))))
		t.Setenv("KAFKA_SASL_MECHANISM", "'PLAIN'")
		t.Setenv("KAFKA_SASL_USER", "\uFEFFrelay")
		t.Setenv("KAFKA_SASL_PASSWORD_FILE", save(t, as, "\n sésame \n  \n"))

		cfg, err := KafkaFromEnv().Config()
		require.NoError(t, err, as)
		require.Equal(t, []string{"kafka:9093"}, cfg.Brokers)
		require.Equal(t, []string{"PLAIN", "relay", " sésame "}, []string{cfg.SASL.Mechanism, cfg.SASL.User, cfg.SASL.Password})
		pair, err := cfg.TLS.GetClientCertificate(nil)
		require.NoError(t, err)
		require.Equal(t, cert, pair.Certificate[0])
	}
}

func TestPasswordsThatCannotBeMeantAreRefused(t *testing.T) {
	for path, cause := range map[string]string{
		save(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "hunter2"): "not UTF-8",
		save(t, encoding.Nop, "hunter2\xe9"):                                       "not UTF-8",
		save(t, unicode.UTF8, "user\nhunter2"):                                     "more than one line",
		save(t, unicode.UTF8BOM, "\n"):                                             "empty",
		save(t, unicode.UTF8, strings.Repeat("x", maxFileBytes+1)):                 "over 4 MiB",
		"hunter2": "must name a file",
	} {
		_, err := Secret{Path: path, PathName: "--password-file"}.Read()
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
	t.Setenv(PasswordVariable, "\"hunter2\"\r")
	_, err := Secret{Variable: PasswordVariable}.Read()
	require.ErrorContains(t, err, "begins and ends with a quote")
}

func TestTLSIsNeverLeftOffByAMisspelledValue(t *testing.T) {
	cfg, err := Kafka{Brokers: "kafka:9093", TLS: "True"}.Config()
	require.NoError(t, err)
	require.NotNil(t, cfg.TLS)
	_, err = Kafka{Brokers: "kafka:9093", TLS: "enabled"}.Config()
	require.ErrorContains(t, err, "true or false")
}
