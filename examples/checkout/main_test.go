package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/internal/testenv"
)

// With this variable set, the test binary is the program, and so are its children.
const actAsProgram = "ACT_AS_CHECKOUT"

func TestMain(m *testing.M) {
	if os.Getenv(actAsProgram) != "" {
		main()
		return
	}
	testenv.Main(m)
}

type program struct {
	*exec.Cmd
	t      *testing.T
	stdout *bufio.Reader
	stderr strings.Builder
}

func start(t *testing.T, env []string, args ...string) *program {
	p := &program{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), t: t}
	p.Env, p.Stderr = append(append(os.Environ(), actAsProgram+"=1", "GORACE=atexit_sleep_ms=0"), env...), &p.stderr
	stdout, err := p.StdoutPipe()
	require.NoError(t, err)
	p.stdout = bufio.NewReader(io.TeeReader(stdout, t.Output()))
	require.NoError(t, p.Start())
	return p
}

// await reads up to a line that matches, and returns the match.
func (p *program) await(pattern string) string {
	for re := regexp.MustCompile(pattern); ; {
		line, err := p.stdout.ReadString('\n')
		if err != nil {
			p.t.Fatalf("no line matches %s: %v\n%s", pattern, p.Wait(), &p.stderr)
		}
		if match := re.FindString(line); match != "" {
			return match
		}
	}
}

func (p *program) requireExit(code int) {
	_, _ = io.Copy(io.Discard, p.stdout)
	_ = p.Wait()
	require.Equal(p.t, code, p.ProcessState.ExitCode(), p.stderr.String())
}

func TestDemoShowsEachFateAndThenServes(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "--orders", "60", "--serve", "--listen", "127.0.0.1:0")
	for _, line := range []string{
		`order is confirmed`, `canceled \(out of stock: teapot\)`, `canceled \(refused in review\)`,
		`canceled \(card declined\)`, `canceled \(timed out\)`,
		`\$13.00 charged, \$13.00 refunded`, `17 requests replayed, [1-9]\d* duplicates`, `PASS: each of 65 orders`,
	} {
		p.await(line)
	}
	url := p.await(`http://[\d.:]+`)

	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/orders", strings.NewReader(strings.Trim(p.await(`'\{.*'`), "'")))
	require.NoError(t, err)
	req.Header.Set("Idempotency-Key", "first")
	res, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	require.Equal(t, http.StatusAccepted, res.StatusCode)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		res, err := http.Get(url + res.Header.Get("Location"))
		require.NoError(c, err)
		defer res.Body.Close()
		var order orders.View
		require.NoError(c, json.NewDecoder(res.Body).Decode(&order))
		require.Equal(c, contract.Confirmed, order.Status)
	}, time.Minute, 20*time.Millisecond)

	res, err = http.Get(p.await(`http://\S+/millrace\?token=\w+`))
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	require.Equal(t, http.StatusOK, res.StatusCode)

	require.NoError(t, p.Process.Signal(os.Interrupt))
	p.requireExit(0)
	require.Empty(t, p.stderr.String())
}

func TestChaosEndsWithACleanAudit(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "--orders", "200", "--chaos")
	p.await(`5 processes killed`)
	p.await(`PASS: each of 205 orders`)
	p.requireExit(0)
}

func TestInterruptedRunRemovesOnlyWhatItMade(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t)
	db.Exec(t, `CREATE TABLE orders AS SELECT 'mine' AS id`)
	const tables = `SELECT count(*) FROM pg_tables`
	before, topic, brokers := db.Int(t, tables), testenv.Topic(t, 1), testenv.Brokers(t)
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(10*time.Millisecond))
	require.NoError(t, err)
	defer admin.Close()

	for _, chaos := range []string{"--chaos=false", "--chaos"} {
		p := start(t, []string{"DATABASE_URL=" + db.URL, "KAFKA_BROKERS=" + strings.Join(brokers, ",")}, chaos)
		name := p.await(`checkout_\w+`)
		p.await(`order is confirmed`)
		require.NoError(t, p.Process.Signal(os.Interrupt))
		p.requireExit(130)

		require.Equal(t, before, db.Int(t, tables))
		require.EqualValues(t, 1, db.Int(t, `SELECT count(*) FROM orders`))
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			topics, err := admin.ListTopics(t.Context())
			require.NoError(c, err)
			require.Contains(c, topics.Names(), topic)
			require.NotContains(c, strings.Join(topics.Names(), " "), name)
		}, 30*time.Second, 20*time.Millisecond)
	}
}

func TestBadFlagsAreExplained(t *testing.T) {
	t.Parallel()
	for arg, why := range map[string]string{"--orders=-1": "must be from 0 to", "--orders=many": "invalid value", "500": "is not a flag"} {
		p := start(t, nil, arg)
		p.requireExit(2)
		require.Contains(t, p.stderr.String(), why)
	}
}
