package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

// With this variable set, the test binary is the program.
const actAsProgram = "ACT_AS_QUICKSTART"

func TestMain(m *testing.M) {
	if os.Getenv(actAsProgram) != "" {
		main()
		return
	}
	testenv.Main(m)
}

func quickstart(t *testing.T, databaseURL, brokers string) (string, error) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), actAsProgram+"=1", "DATABASE_URL="+databaseURL, "KAFKA_BROKERS="+brokers)
	out, err := cmd.CombinedOutput()
	t.Log(string(out))
	return string(out), err
}

func TestEachRunShipsItsOrderOnce(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t) // the program uses the default schema
	for range 2 {
		out, err := quickstart(t, db.URL, strings.Join(testenv.Brokers(t), ","))
		require.NoError(t, err)
		require.Regexp(t, `(?s)placed order .*shipped order \S+ - shipments: 1\n`, out)
	}
	require.EqualValues(t, 2, db.Int(t, `SELECT count(*) FROM quickstart_orders WHERE shipments = 1`))
}

func TestMissingAddressesAreExplained(t *testing.T) {
	t.Parallel()
	out, err := quickstart(t, "", "")
	require.Error(t, err)
	require.Contains(t, out, "Set DATABASE_URL and KAFKA_BROKERS")
}
