package outbox_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// counter is a broker that only reports how many records it was given.
type counter struct {
	message.Publisher
	arrived chan int
}

func (c counter) PublishBatch(_ context.Context, records []outbox.Record) []error {
	c.arrived <- len(records)
	return nil
}

// BenchmarkSynchronousStandby times the way from a commit to the publisher. Writers always
// wait for the standby. A relay whose synchronous_commit is local does not.
func BenchmarkSynchronousStandby(b *testing.B) {
	db, primary := testenv.PrivateDB(b)
	standby, err := primary.StartStandby(b.Context(), primary.Address())
	require.NoError(b, err)
	defer standby.Close()
	db.SetStandby(b, "standby")
	defer db.SetStandby(b, "")
	one := []outbox.Event{{Topic: "orders", Key: "k", Payload: make([]byte, 256)}}

	for _, setting := range []string{"local", "on"} {
		for _, mode := range []outbox.Mode{outbox.ModePoll, outbox.ModeWAL} {
			broker := counter{arrived: make(chan int, 1000)}
			pool := testenv.Connect(b, db.URL+"&synchronous_commit="+setting)
			relay, err := outbox.NewRelay(pool, broker, outbox.RelayConfig{Schema: db.Schema, Mode: mode, Logger: slog.New(slog.DiscardHandler)})
			require.NoError(b, err)
			ctx, stop := context.WithCancel(b.Context())
			var running errgroup.Group
			running.Go(func() error { return relay.Run(ctx) })
			for name, events := range map[string][]outbox.Event{"one": one, "100000": slices.Repeat(one, 100_000)} {
				b.Run(string(mode)+"/"+name+"/"+setting, func(b *testing.B) {
					for b.Loop() {
						b.StopTimer()
						require.NoError(b, pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
							return outbox.Writer{Schema: db.Schema}.Add(ctx, tx, events...)
						}))
						b.StartTimer()
						for left := len(events); left > 0; {
							left -= <-broker.arrived
						}
					}
				})
			}
			stop()
			require.NoError(b, running.Wait())
		}
	}
}
