package outbox_test

import (
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
)

func (r *rig) newRelay(publisher message.Publisher, cfg outbox.RelayConfig) (*outbox.Relay, error) {
	if r.driver == "" {
		return outbox.NewRelay(r.Pool, publisher, cfg)
	}
	db, err := sql.Open(r.driver, r.URL)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { db.Close() })
	db.SetMaxIdleConns(4)
	cfg.WAL.Connection, err = pgxpool.ParseConfig(r.DirectURL())
	require.NoError(r.t, err)
	return outbox.NewRelaySQL(db, publisher, cfg)
}

func TestARelayOnDatabaseSQLSendsParksAndPrunes(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		for _, driver := range []string{"pgx", "postgres"} {
			t.Run(driver, func(t *testing.T) {
				t.Parallel()
				r := newRig(t).in(mode)
				r.driver = driver
				var mended atomic.Bool
				r.intercept(func(_ string, msg *message.Message) error {
					if msg.UUID == "refused" && !mended.Load() {
						return errors.Join(outbox.ErrRefused, errors.New("no such topic"))
					}
					return nil
				})
				r.relay(r.broker, outbox.RelayConfig{Retention: time.Second})

				late := r.begin(event("late", "late"))
				r.commit(event("\xff\x00", "refused"), event("\xff\x00", "behind"),
					outbox.Event{Topic: "orders", ID: "tombstone"},
					outbox.Event{Topic: "orders", ID: "empty", Payload: []byte{}},
					outbox.Event{Topic: "orders", ID: "delayed", Payload: []byte("x"), Delay: time.Millisecond})
				r.until(`(SELECT count(*) = 2 FROM {schema}.outbox_parked)`)
				mended.Store(true)
				require.NoError(t, late.Commit(t.Context()))

				r.await(6)
				require.Equal(t, []string{"refused", "behind"}, r.ofKey("\xff\x00"))
				require.Nil(t, r.message("tombstone").Payload)
				require.Equal(t, message.Payload{}, r.message("empty").Payload)
				require.WithinDuration(t, time.Now(), millrace.Time(r.message("late")), time.Hour)
				r.until(`NOT EXISTS (SELECT FROM {schema}.outbox)`)
				require.Empty(t, r.log.all(stopped), "it did not fall back to polling")
			})
		}
	})
}

func TestWALModeOnDatabaseSQLAsksForAConnection(t *testing.T) {
	t.Parallel()
	_, err := outbox.NewRelaySQL(&sql.DB{}, &broker{}, outbox.RelayConfig{Mode: outbox.ModeWAL})
	require.ErrorContains(t, err, "set WAL.Connection")
}
