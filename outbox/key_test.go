package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

var (
	textKeys   = []string{"café", "Łódź", strings.Repeat("long ", 1000)}
	binaryKeys = []string{"\x00\x00\x00\x00\x00\x00\x00\x2a", "\xff\xfe"}
)

func TestAnyKeyArrivesUnchangedFromEveryWriterInAnyEncoding(t *testing.T) {
	for _, encoding := range []string{"UTF8", "LATIN1", "EUC_JP"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			r := rigOn(t, testenv.EncodedDB(t, encoding))
			want := map[string][]string{}
			count := 0
			next := func(key string) string {
				count++
				want[key] = append(want[key], fmt.Sprint(count))
				return fmt.Sprint(count)
			}
			for _, name := range []string{"pgx", "database/sql on pq"} {
				tx, end := ways[name](t, r.DirectURL())
				for _, key := range append(binaryKeys, textKeys...) {
					require.NoError(t, r.events.Add(t.Context(), tx, event(key, next(key))))
				}
				for _, key := range []string{"café", textKeys[2]} { // the encoding must hold what SQL is given
					_, err := tx.Exec(t.Context(), r.SQL(`SELECT {schema}.enqueue('orders', '', $1, id => $2)`), key, next(key))
					require.NoError(t, err)
				}
				require.NoError(t, end(true))
			}
			delayed := event(binaryKeys[0], next(binaryKeys[0]))
			delayed.Delay = time.Millisecond
			r.commit(delayed)
			r.start()
			r.await(count)
			for key, ids := range want {
				require.Equal(t, ids, r.ofKey(key), "%.20q", key)
			}
		})
	}
}

func TestAnyKeyIsParkedInOrderAndCanBeLookedUp(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		store, err := outbox.NewStore(r.Pool, r.Schema)
		require.NoError(t, err)
		r.refuse("refused 0", "refused 1", "refused 2")
		r.start()
		keys := []string{binaryKeys[0], textKeys[0], textKeys[2]}
		for _, step := range []string{"refused ", "behind "} {
			for i, key := range keys {
				r.commit(event(key, fmt.Sprint(step, i)))
				r.until(fmt.Sprintf(`EXISTS (SELECT FROM {schema}.outbox_parked WHERE id = '%s%d')`, step, i))
			}
		}
		for _, key := range keys {
			n, err := store.CountParked(t.Context(), outbox.ParkedFilter{Key: key})
			require.NoError(t, err)
			require.Equal(t, 2, n)
			found, _, err := store.Find(t.Context(), outbox.Search{Terms: []string{key}})
			require.NoError(t, err)
			require.Len(t, found, 2)
		}
		r.intercept(nil)
		r.await(6)
		for i, key := range keys {
			require.Equal(t, []string{fmt.Sprint("refused ", i), fmt.Sprint("behind ", i)}, r.ofKey(key))
		}
	})
}

func TestAKeyThatAnEarlierVersionParkedInLatin1StillHoldsItsEvents(t *testing.T) {
	t.Parallel()
	r := rigOn(t, testenv.EncodedDB(t, "LATIN1"))
	r.Exec(t, `INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, key, headers, attempts, retry_at)
		VALUES ({schema}.outbox_next(), now(), 'first', 'orders', convert_from($1, 'LATIN1'), '', 1, now() + interval '1 hour')`, []byte("café"))
	r.commit(event("café", "second"))
	r.start()
	r.until(`(SELECT count(*) = 2 FROM {schema}.outbox_parked)`)
	r.Exec(t, `UPDATE {schema}.outbox_parked SET retry_at = now() WHERE id = 'first'`)
	r.await(2)
	require.Equal(t, []string{"first", "second"}, r.ofKey("café"))
}

// A relay of an earlier version makes this call with every read.
func TestAnEarlierRelayStopsRatherThanSendAHashAsAKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	read := func() error {
		_, err := r.Pool.Exec(context.Background(), r.SQL(`SELECT {schema}.outbox_require(true)`))
		return err
	}
	r.commit(event("café", "text"))
	require.NoError(t, read())
	r.commit(event(binaryKeys[0], "binary"))
	require.ErrorContains(t, read(), "upgrade it")
}
