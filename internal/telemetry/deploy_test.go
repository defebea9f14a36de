package telemetry_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/expiry"
)

const (
	alerts    = "deploy/prometheus/alerts.yml"
	dashboard = "deploy/grafana/millrace.json"
	manual    = "docs/observability.md"
	runbook   = "docs/runbook.md"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile("../../" + path)
	require.NoError(t, err)
	return string(text)
}

// exported makes every instrument record, and returns each metric's labels.
func exported(r *rig) map[string][]string {
	r.gauges()
	expiry.NewReporter(slog.New(slog.DiscardHandler), "billing", "orders").Report(0, 2, 5)
	r.relay(r.broker)
	r.consume(func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
		if msg.UUID == "bad" {
			return errBroken
		}
		return nil
	})
	r.add(r.t.Context(), order("a", "good"), order("a", "good"), order("b", "bad"))
	for _, name := range []string{"inbox_dead_letters", "consumer_handled_total", "consumer_duplicates_total", "consumer_stored_total"} {
		r.reaches(1, "millrace_"+name)
	}

	// The broker in memory has no lag to report.
	r.Exec(r.t, `INSERT INTO {schema}.handler_instances SELECT id, 'on Kafka', now(), '{"lag": 7}' FROM {schema}.handlers`)
	r.Exec(r.t, `UPDATE {schema}.handlers SET last_success_at = now()`)
	r.reaches(7, "millrace_handler_lag")

	families, err := registry.Gather()
	require.NoError(r.t, err)
	metrics := map[string][]string{}
	for _, family := range families {
		name := family.GetName()
		if !strings.HasPrefix(name, "millrace_") {
			continue
		}
		// Prometheus adds these to a target's series.
		labels := []string{"job", "instance", "database"}
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if metrics[name] = labels; family.GetMetric()[0].GetHistogram() != nil {
			metrics[name+"_bucket"] = append(labels, "le")
		}
	}
	return metrics
}

var (
	// A use of a metric, with the labels that it is grouped by and selected by.
	use  = regexp.MustCompile(`(?:by \(([\w, ]+)\) \((?:\w+\()?)?\b(millrace_\w+)(?:\{([^}]*)\})?`)
	word = regexp.MustCompile(`(\w+)(?:[=!]|,|$)`)
)

func TestTheAlertsTheDashboardAndTheDocsNameOnlyWhatIsExported(t *testing.T) {
	metrics := exported(newRig(t))
	require.True(t, json.Valid([]byte(read(t, dashboard))))
	for _, path := range []string{alerts, dashboard, manual, runbook} {
		uses := use.FindAllStringSubmatch(read(t, path), -1)
		require.NotEmpty(t, uses, path)
		for _, u := range uses {
			require.Contains(t, slices.Sorted(maps.Keys(metrics)), u[2], path)
			for _, label := range word.FindAllStringSubmatch(u[1]+","+u[3], -1) {
				require.Contains(t, metrics[u[2]], label[1], "%s: %s", path, u[0])
			}
		}
	}
	for name := range metrics {
		require.True(t, strings.Contains(read(t, manual), "`"+strings.TrimSuffix(name, "_bucket")+"`"), "%s lacks %s", manual, name)
	}
}

func TestEachAlertHasATestAndAPlaceInTheRunbook(t *testing.T) {
	t.Parallel()
	names := func(path, before string) (found []string) {
		for _, match := range regexp.MustCompile(before+`(Millrace\w+)`).FindAllStringSubmatch(read(t, path), -1) {
			found = append(found, match[1])
		}
		return slices.Compact(found)
	}
	rules := names(alerts, "alert: ")
	require.Equal(t, "MillraceEventsPending", rules[0])
	require.Equal(t, rules, names(runbook, "\n## "))
	require.Equal(t, rules, names("deploy/prometheus/alerts_test.yml", "- alertname: "))
}
