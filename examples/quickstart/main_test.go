package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/millracetest"
)

// With this variable set, the test binary is the program.
const actAsProgram = "ACT_AS_QUICKSTART"

func TestMain(m *testing.M) {
	if os.Getenv(actAsProgram) != "" {
		main()
		return
	}
	m.Run()
}

func quickstart(t *testing.T, databaseURL string, brokers ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), actAsProgram+"=1", "MILLRACE_SCHEMA=", "MILLRACE_METRICS_LISTEN=0", "DATABASE_URL="+databaseURL, "KAFKA_BROKERS="+strings.Join(brokers, ","))
	return cmd
}

func TestEachRunShipsItsOrderOnce(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	for run := 1; run <= 2; run++ {
		var out strings.Builder
		cmd := quickstart(t, env.URL, env.Brokers...)
		cmd.Stdout, cmd.Stderr = &out, t.Output()
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // if the test ends early

		env.WaitFor(func() bool {
			return len(env.Events("quickstart.orders")) == run && env.Int(`SELECT sum(shipments) FROM quickstart_orders`) >= run
		})
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
		id := env.Events("quickstart.orders")[run-1].Key
		require.Equal(t, "placing order "+id+"\nshipping order "+id+"\n", out.String())
	}
	require.Equal(t, 2, env.Int(`SELECT count(*) FROM quickstart_orders WHERE shipments = 1`))
}

func TestMissingAddressesAreExplained(t *testing.T) {
	t.Parallel()
	out, err := quickstart(t, "").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "set DATABASE_URL and KAFKA_BROKERS; 'millrace dev' starts both")
}
