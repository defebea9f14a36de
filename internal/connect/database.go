package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/setting"
)

// Database reads a PostgreSQL URL or keyword/value string, and does not connect.
// The name is what errors call the setting.
func Database(name, url string) (*pgxpool.Config, error) {
	cfg, err := parseDatabase(setting.Unquote(url))
	if err != nil {
		return nil, fmt.Errorf("%s is not valid: %w", name, err)
	}
	conn := cfg.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "millrace")
	return cfg, nil
}

const urlForm = "postgres://user:password@host:5432/database" //nolint:gosec // an example

// otherSyntaxes are strings that pgx would take for keywords and values that name no server.
// It would then connect to the default one.
var otherSyntaxes = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`(?i)^jdbc:`), "it is a JDBC URL; write it as " + urlForm},
	{
		regexp.MustCompile(`(?i)^[\w ]+=.*;\s*(host|server|data source|port|database|user ?name|user ?id|user|uid|password|pwd|ssl ?mode)\s*=`),
		"it is a .NET or ODBC connection string; write it as " + urlForm,
	},
	{
		regexp.MustCompile(`(?i)^((export|set)\s+|\$env:)?\w*(url|uri|dsn)\s*=|^\w+\s*=\s*["']?postgres(ql)?://`),
		"it begins with the name of a variable; give only what follows the =",
	},
	{regexp.MustCompile(`^["']`), "it has an opening quote without a closing one"},
}

// addressWords are how other drivers, or pgx in another letter case, say where to connect and as whom.
// pgx sends a word that it does not know to the server as a setting, and leaves that part of the address at its default.
var addressWords = []string{
	"host", "hostname", "hostaddr", "server", "port", "database", "dbname", "db",
	"user", "username", "uid", "password", "pwd", "sslmode", "ssl",
}

var errURLSyntax = errors.New("it should start with postgres://, and any @ / ? # % or space in the password must be percent-encoded")

func parseDatabase(url string) (*pgxpool.Config, error) {
	if url == "" {
		return nil, errors.New("it is empty; set it to " + urlForm)
	}
	for _, other := range otherSyntaxes {
		if other.pattern.MatchString(url) {
			return nil, errors.New(other.cause)
		}
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, withoutSecrets(err)
	}
	conn := cfg.ConnConfig
	parameters := slices.Sorted(maps.Keys(conn.RuntimeParams))
	// pgx has taken a part of the credentials, or of a URL with an unknown scheme, for something else.
	// Connecting would go to an address that nobody meant, and the error would show that part.
	if strings.Contains(conn.Host+conn.Database, "@") || strings.ContainsAny(strings.Join(parameters, ""), "@:/") {
		return nil, errURLSyntax
	}
	if strings.ContainsAny(conn.Host, ";=") && !strings.HasPrefix(conn.Host, "/") {
		return nil, errors.New("its host has a ; or = in it; write it as " + urlForm)
	}
	for _, parameter := range parameters {
		if slices.Contains(addressWords, strings.ToLower(parameter)) {
			return nil, fmt.Errorf("%q is not one of its keywords, which are in lower case: host, port, dbname, user, password, sslmode", parameter)
		}
	}
	return cfg, nil
}

// withoutSecrets says why pgx refused a URL. It leaves out the URL and the detail of
// a syntax error, which can show a password that pgx did not recognise.
func withoutSecrets(err error) error {
	parse, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errURLSyntax
	}
	parse.ConnString = ""
	_, cause, _ := strings.Cut(parse.Error(), ": ")
	if strings.HasPrefix(cause, "failed to parse as") {
		return errURLSyntax
	}
	return errors.New(cause)
}
