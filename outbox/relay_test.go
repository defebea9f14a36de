package outbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// settle lets the relay go through several surveys of the running writers.
func (r *rig) settle() {
	r.t.Helper()
	before := len(r.await(0))
	for i := range 4 {
		r.commit(outbox.Event{Topic: "clock", Delay: 100 * time.Millisecond})
		r.await(before + i + 1)
	}
}

func TestAnEventThatCommitsLateIsDeliveredAndHoldsNothingBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		stop := r.start()
		slow := r.begin(event("k", "slow"))
		r.commit(event("other", "quick"))
		require.Equal(t, []string{"quick"}, r.await(1))
		r.settle()
		stop()
		r.start()
		r.settle()

		require.NoError(t, slow.Commit(t.Context()))
		r.commit(event("k", "next"))
		r.await(11)
		require.Equal(t, []string{"slow", "next"}, r.ofKey("k"))
		r.until(noGaps + " AND " + nothingPending)
	})
}

func TestALargeLateCommitStaysAheadOfWhatFollowsIt(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		stop := r.start()
		// With the relay stopped, its first read finds both the gap and the tail filled.
		for _, key := range []string{"running", "stopped"} {
			events, ids := numbered(key, key, 12_000)
			slow := r.begin(events...)
			if r.settle(); key == "stopped" {
				stop()
			}
			require.NoError(t, slow.Commit(t.Context()))
			r.commit(event(key, key+" next"))
			if key == "stopped" {
				r.start()
			}
			r.until(nothingPending)
			require.Equal(t, append(ids, key+" next"), r.ofKey(key))
		}
	})
}

func TestGapsCloseWhileAnUnrelatedWriterStaysOpen(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.Exec(t, `CREATE TABLE {schema}.other (n int)`)
		_, err := r.begin().Exec(t.Context(), r.SQL(`INSERT INTO {schema}.other VALUES (1)`))
		require.NoError(t, err)

		r.start()
		require.NoError(t, r.begin(event("k", "rolled back")).Rollback(t.Context()))
		r.commit(event("k", "a"))
		require.Equal(t, []string{"a"}, r.await(1))
		r.until(noGaps + " AND " + nothingPending)
	})
}

func TestEventsOfOneRowArriveInTheOrderOfItsUpdates(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.Exec(t, `CREATE TABLE {schema}.accounts AS SELECT id, 0 AS version FROM generate_series(0, 3) id`)
		stop := r.start()
		rollback := errors.New("roll back")
		var writers errgroup.Group
		for w := range uint64(8) {
			writers.Go(func() error {
				random := rand.New(rand.NewPCG(w, 0))
				for range 60 {
					err := pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
						// The xid is drawn before the row is locked, so its order is not theirs.
						id, version := random.IntN(4), 0
						err := tx.QueryRow(t.Context(), r.SQL(`UPDATE {schema}.accounts SET version = version + 1
						WHERE id = $1 AND (SELECT pg_current_xact_id()) IS NOT NULL RETURNING version`), id).Scan(&version)
						if err != nil {
							return err
						}
						if random.IntN(10) == 0 {
							return errors.Join(r.events.Add(t.Context(), tx, event(strconv.Itoa(id), "")), rollback)
						}
						return r.events.Add(t.Context(), tx, event(strconv.Itoa(id), fmt.Sprint(id, "/", version)))
					})
					if err != nil && !errors.Is(err, rollback) {
						return err
					}
				}
				return nil
			})
		}
		r.start()
		r.await(100)
		stop()
		require.NoError(t, writers.Wait())

		r.until(nothingPending)
		for id := range 4 {
			var want []string
			for version := range r.Int(t, `SELECT version FROM {schema}.accounts WHERE id = $1`, id) {
				want = append(want, fmt.Sprint(id, "/", version+1))
			}
			require.Equal(t, want, r.ofKey(strconv.Itoa(id)))
		}
	})
}

func TestAPreparedTransactionIsWaitedForAcrossARestart(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		db, server := testenv.PrivateDB(t)
		r := rigOn(t, db).in(mode)
		r.start()
		r.until(someoneLeads)
		r.Exec(t, `BEGIN; SELECT {schema}.enqueue('orders', '', 'k', id => 'prepared'); PREPARE TRANSACTION 'p'`)
		r.settle()
		require.NoError(t, server.Restart(t.Context()))
		r.Pool.Reset()
		r.settle()

		r.Exec(t, `COMMIT PREPARED 'p'`)
		r.commit(event("k", "next"))
		r.until(nothingPending)
		require.Equal(t, []string{"prepared", "next"}, r.ofKey("k"))
	})
}

func TestRelayCarriesOnAfterADatabaseCrash(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		db, server := testenv.PrivateDB(t)
		r := rigOn(t, db).in(mode)
		r.relay(r.broker, outbox.RelayConfig{Lease: time.Hour})
		r.begin(event("k", "never committed"))
		r.commit(event("k", "a"))
		r.await(1)
		require.NoError(t, server.Crash(t.Context()))
		r.Pool.Reset()
		r.commit(event("k", "b"))
		require.Equal(t, []string{"a", "b"}, r.await(2))
		r.until(noGaps + " AND " + nothingPending)
	})
}

func TestPendingAndNewEventsAreDeliveredAfterARestore(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		old := newRig(t).in(mode)
		stop := old.start()
		late := old.begin(event("k", "in a gap"))
		old.commit(event("other", "sent"))
		old.await(1)
		stop()
		require.NoError(t, late.Commit(t.Context()))
		old.commit(event("k", "pending"))

		// As pg_dump does it: rows and the sequence's value, into a server with younger xids.
		db, _ := testenv.PrivateDB(t)
		r := rigOn(t, db).in(mode)
		r.Exec(t, `DELETE FROM {schema}.outbox_cursor`)
		for _, table := range []string{"outbox", "outbox_cursor"} {
			var dump bytes.Buffer
			require.NoError(t, old.Pool.AcquireFunc(t.Context(), func(c *pgxpool.Conn) error {
				_, err := c.Conn().PgConn().CopyTo(t.Context(), &dump, old.SQL(`COPY {schema}.`+table+` TO STDOUT`))
				return err
			}))
			require.NoError(t, r.Pool.AcquireFunc(t.Context(), func(c *pgxpool.Conn) error {
				_, err := c.Conn().PgConn().CopyFrom(t.Context(), &dump, r.SQL(`COPY {schema}.`+table+` FROM STDIN`))
				return err
			}))
		}
		r.Exec(t, `SELECT setval('{schema}.outbox_seq', $1)`, old.Int(t, `SELECT last_value FROM {schema}.outbox_seq`))
		r.commit(event("k", "new"))
		r.start()
		require.Equal(t, []string{"in a gap", "pending", "new"}, r.await(3))
	})
}

func TestRelayWorksWithoutPreparedStatementsAndUnderAStrictDefaultIsolation(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		for _, exec := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol, pgx.QueryExecModeCacheDescribe} {
			t.Run(exec.String(), func(t *testing.T) {
				t.Parallel()
				r := newRig(t).in(mode)
				cfg := r.Pool.Config()
				cfg.ConnConfig.DefaultQueryExecMode = exec
				cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
				r.usePool(cfg)

				r.refuse("refused")
				r.relay(r.broker, outbox.RelayConfig{Retention: time.Second})
				slow := r.begin(event("slow", "late"))
				r.commit(event("k", "refused"), event("k", "behind"), outbox.Event{ID: "tombstone", Topic: "orders"})
				r.settle()
				r.commit(event("k", "further behind"))
				r.until(`(SELECT count(*) = 3 FROM {schema}.outbox_parked)`)
				require.NoError(t, slow.Commit(t.Context()))
				r.intercept(nil)
				r.until(nothingPending + ` AND NOT EXISTS (SELECT FROM {schema}.outbox)`)
				require.Equal(t, []string{"refused", "behind", "further behind"}, r.ofKey("k"))
				require.Equal(t, "late", string(r.message("late").Payload))
				require.Nil(t, r.message("tombstone").Payload)
			})
		}
	})
}

func TestRetentionDeletesOnlyWhatIsSentAndOld(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.refuse("parked")
		stop := r.start()
		events, _ := numbered("k", "e", 11_000)
		r.commit(append(events, event("p", "parked"))...)
		late := r.begin(event("late", "in a gap"))
		r.commit(event("k", "above the gap"))
		r.until(`(SELECT count(*) = 1 FROM {schema}.outbox_pending)`)
		stop()
		require.NoError(t, late.Commit(t.Context()))
		r.commit(event("k", "unsent"))
		r.Exec(t, `UPDATE {schema}.outbox SET created_at = created_at - interval '4 days'`)
		require.EqualValues(t, 11_004, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))

		stop = r.relay(gated{r.broker, down}, outbox.RelayConfig{DrainTimeout: time.Millisecond})
		r.until(`(SELECT array_agg(id ORDER BY seq) = '{in a gap,above the gap,unsent}' FROM {schema}.outbox)`)
		stop()
		require.EqualValues(t, 3, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending`))

		r.intercept(nil)
		r.commit(event("k", "young"))
		stop = r.start()
		r.until(nothingPending)
		stop()
		require.Equal(t, "parked", string(r.message("parked").Payload))
		r.start()
		r.until(`(SELECT array_agg(id) = '{young}' FROM {schema}.outbox)`)
	})
}

func TestDelayedEventsJoinTheLogWhenDueUnlessCancelled(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.start()
		delayed := func(id string, delay time.Duration) outbox.Event {
			return outbox.Event{Topic: "orders", Key: "k", ID: id, Delay: delay}
		}
		added := time.Now()
		r.commit(delayed("second", 400*time.Millisecond), delayed("third", 400*time.Millisecond), delayed("far off", time.Hour), event("k", "first"))
		r.Exec(t, `SELECT {schema}.enqueue('orders', '', 'k', id => 'from SQL', deliver_at => now() + interval '0.5 s')`)
		require.Equal(t, []string{"first", "second", "third", "from SQL"}, r.await(4))
		require.GreaterOrEqual(t, time.Since(added), 500*time.Millisecond)

		cancel := func(tx pgx.Tx, id string) bool {
			found, err := r.events.Cancel(t.Context(), tx, id)
			require.NoError(t, err)
			return found
		}
		tx := r.begin()
		require.False(t, cancel(tx, "second"), "it has already gone")
		require.True(t, cancel(tx, "far off"))
		require.NoError(t, tx.Rollback(t.Context()))
		r.Exec(t, `UPDATE {schema}.outbox_delayed SET deliver_at = now()`)
		require.Equal(t, "far off", r.await(5)[4], "a cancellation that rolls back cancels nothing")
	})
}
