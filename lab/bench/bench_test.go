package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		main()
		return
	}
	testenv.UseMemory()
	m.Run()
}

// Each side fails unless it delivered what it should, so this is about correctness.
func TestEveryKindOfSideRunsAndChecksOut(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{
		"outbox":   `^(relay|write|latency|backlog)/`,
		"consumer": `^(consumer|inbox|claims)/`,
		"headline": `^headline/`,
		"bounds":   `^bounds/.*-(ceiling|on-kafka)`,
		"metrics":  `^metrics/`,
		"shapes":   `^shapes/(no-keys|rollbacks|sql|database-sql|watermill-kafka|1ms-away)/`,
		"saga":     `^saga`,
		"http":     `^http/`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out bytes.Buffer
			args := []string{"--run", pattern, "--scale", "0.001", "--rounds", "1", "--format", "json"}
			require.NoError(t, bench(t.Context(), args, &out, t.Output()))

			var r report
			require.NoError(t, json.Unmarshal(out.Bytes(), &r))
			require.NotEmpty(t, r.Rows)
			for _, row := range r.Rows {
				require.Positive(t, row.Ours.Mean, row.Name)
			}
		})
	}
}

func TestAWrongEffectFailsTheSide(t *testing.T) {
	t.Parallel()
	s, err := startStack(t.Context(), options{scale: 0.001, rounds: 1}, t.Output())
	require.NoError(t, err)
	defer s.close()

	for want, damage := range map[string]string{
		"were expected": `UPDATE accounts SET events = events + 8 WHERE id = 0`,
		"should have":   `UPDATE accounts SET total = total + 1 WHERE id = 0`,
		"out of order":  `UPDATE accounts SET latest = 1000000 WHERE id = 0`,
	} {
		faulty := millraceConsumer("", middleware.Config{}, 0, func(once *middleware.Once, a *accounts) message.NoPublishHandlerFunc {
			return once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				if numberOf(msg.Payload) == 0 {
					if _, err := tx.Exec(ctx, damage); err != nil {
						return err
					}
				}
				return a.handle(ctx, tx, msg)
			})
		})
		_, err := s.try(t.Context(), consume("", faulty, standard(8).with(func(s *shape) { s.keys = 1 })), false)
		require.ErrorContains(t, err, want)
	}
}

func TestTheTunedBatchBaselineSkipsRepeats(t *testing.T) {
	t.Parallel()
	s, err := startStack(t.Context(), options{scale: 0.001, rounds: 1}, t.Output())
	require.NoError(t, err)
	defer s.close()

	// Some copies share a batch with the first, and some come in a later one.
	got, err := s.try(t.Context(), &side{run: func(ctx context.Context, trial *trial) (figures, error) {
		w, err := trial.workload(ctx, standard(200_000).with(func(s *shape) { s.partitions = 1 }))
		require.NoError(t, err)
		early := *w
		early.events--
		for _, copied := range []*workload{&early, &early, &early, w} {
			require.NoError(t, trial.produce(ctx, copied, 0))
		}
		return tunedBatchConsumer.time(ctx, trial, w)
	}}, false)
	require.NoError(t, err)
	require.Positive(t, got[processCPU])
	if runtime.GOOS == "linux" {
		require.Positive(t, got[postgresCPU])
	}
}

func TestBadFlagsAreRefusedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"no measure matches": {"--run", "nothing"},
		"--run:":             {"--run", "("},
		"--rounds":           {"--rounds", "-1"},
		"--time cannot":      {"--time", "-1s"},
		"not both":           {"--time", "1s", "--rounds", "1"},
		"--scale":            {"--scale", "NaN"},
		"kfake or apache":    {"--broker", "redpanda"},
		"markdown or json":   {"--format", "csv"},
		"--cpuprofile":       {"--cpuprofile", filepath.Join(t.TempDir(), "missing", "cpu.pprof")},
		"pick measures":      {"relay"},
	} {
		var out bytes.Buffer
		require.ErrorContains(t, bench(t.Context(), args, &out, &out), want)
		require.Empty(t, out.String())
	}
}
