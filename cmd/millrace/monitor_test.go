package main

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

// monitored is a process that serves metrics.
type monitored struct {
	*process
	address string
}

func monitorOf(t *testing.T, p *process) monitored {
	t.Helper()
	p.stderr.await(t, "/metrics")
	return monitored{p, regexp.MustCompile(`http://(127\.0\.0\.1:\d+)/metrics`).FindStringSubmatch(p.stderr.String())[1]}
}

// answers waits until a path has the status, and a line that matches each pattern.
func (m monitored) answers(t *testing.T, path string, status int, lines ...string) (body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		res, err := client.Get("http://" + m.address + path)
		require.NoError(c, err)
		defer res.Body.Close()
		raw, err := io.ReadAll(res.Body)
		require.NoError(c, err)
		require.Equal(c, status, res.StatusCode)
		body = string(raw)
		for _, line := range lines {
			require.Regexp(c, "(?m)^"+line+"$", body)
		}
	}, patience, 20*time.Millisecond)
	return body
}

func TestRelayServesMetricsAndAStandbyIsHealthy(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 1)
	leader := monitorOf(t, startRelay(t, db, brokers, nil, "--metrics-listen", "0"))
	leader.answers(t, "/readyz", http.StatusOK, "leading")
	standby := monitorOf(t, startRelay(t, db, brokers, []string{"MILLRACE_METRICS_LISTEN= 127.0.0.1:0\r\n"}))
	standby.answers(t, "/readyz", http.StatusOK, "standing by")

	enqueue(t, db, topic, "order-1")
	leader.answers(t, "/metrics", http.StatusOK, `millrace_relay_leader\{.*\} 1`, `millrace_relay_sent_total\{.*topic="`+topic+`"\} 1`)
	standby.answers(t, "/metrics", http.StatusOK, `millrace_relay_leader\{.*\} 0`, `millrace_outbox_leased\{.*\} 1`, `millrace_outbox_pending\{.*\} 0`)

	taken := startRelay(t, db, brokers, nil, "--metrics-listen", leader.address).requireExit(t, exitFailure)
	require.Contains(t, taken.stderr.String(), "choose another address")

	leader.stop(t, syscall.SIGTERM)
	standby.answers(t, "/metrics", http.StatusOK, `millrace_relay_leader\{.*\} 1`)
	standby.stop(t, syscall.SIGTERM)
}

func TestRelayWithoutItsDatabaseIsAliveButNotReady(t *testing.T) {
	t.Parallel()
	relay := monitorOf(t, start(t, nil, "relay", "--database-url", deadDatabase, "--brokers", deadBroker, "--metrics-listen", "0"))
	relay.answers(t, "/livez", http.StatusOK, "alive")
	relay.answers(t, "/readyz", http.StatusServiceUnavailable, "interrupted")
	scraped := relay.answers(t, "/metrics", http.StatusOK, `millrace_status_up\{.*\} 0`, `millrace_relay_interruptions_total\{.*\} [1-9]\d*`)
	require.NotContains(t, scraped, "millrace_outbox_pending")
	relay.stop(t, syscall.SIGTERM)
}

func TestMetricsReportsTheBacklogWithNoRelay(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	enqueue(t, db, "orders", "order-1")
	db.Exec(t, `UPDATE {schema}.outbox SET created_at = now() - interval '1000 seconds'`)
	p := monitorOf(t, start(t, []string{"DATABASE_URL=" + db.URL}, "metrics", "--schema", db.Schema, "--metrics-listen", "0"))
	p.answers(t, "/metrics", http.StatusOK,
		`millrace_outbox_pending\{.*\} 1`, `millrace_outbox_pending_age_seconds\{.*\} 10\d\d\.\d+`, `millrace_outbox_leased\{.*\} 0`)
	p.stop(t, syscall.SIGINT)
}

func TestABadMetricsAddressIsExplained(t *testing.T) {
	t.Parallel()
	for address := range strings.FieldsSeq("localhost http://127.0.0.1:9464 127.0.0.1:99999") {
		p := start(t, nil, "metrics", "--database-url", deadDatabase, "--metrics-listen", address).requireExit(t, exitUsage)
		require.Contains(t, p.stderr.String(), "must be a port")
	}
}
