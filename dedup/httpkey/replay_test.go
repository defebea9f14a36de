package httpkey_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
)

func (s shop) withPool(adjust func(*pgxpool.Config)) shop {
	cfg, err := pgxpool.ParseConfig(s.URL)
	require.NoError(s.t, err)
	adjust(cfg)
	s.Pool, err = pgxpool.NewWithConfig(s.t.Context(), cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(s.Pool.Close)
	return s
}

func TestRepeatGetsTheSameBytesInEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			if mode == pgx.QueryExecModeCacheStatement {
				s.URL = s.DirectURL() // PgBouncer takes it only from version 1.21
			}
			s = s.withPool(func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
			s.Exec(t, `INSERT INTO {schema}.http_keys SELECT '', i, '', now() - interval '1 second' FROM generate_series(1, 2500) i`)
			h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
				w.Header()["Link"] = []string{"b\xff", "a"}
				err := s.place(w, r, tx)
				w.Header().Set("Too-Late", "1")
				_, _ = w.Write([]byte("\x00\xff'"))
				return err
			})
			first := post(h, `it's $1 {schema}`, "tea")
			requireFirst(t, first)
			require.Equal(t, "order 1\x00\xff'", first.Body.String())
			require.Equal(t, http.Header{"Link": {"b\xff", "a"}, "Location": {"/orders/1"}}, first.Header())

			require.Eventually(t, func() bool { return s.keys() == 1 }, 30*time.Second, 5*time.Millisecond, "expired keys are pruned")
			requireReplay(t, first, post(h, `"it's $1 {schema}"`, "tea"))
			require.Equal(t, 1, s.orders())
			require.EqualValues(t, 24, s.Int(t, `SELECT round(extract(epoch FROM expires_at - now()) / 3600) FROM {schema}.http_keys`))
		})
	}
}

func TestDatabaseSQLHandlerRunsOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	db, err := sql.Open("pgx", s.URL)
	require.NoError(t, err)
	defer db.Close()
	keys, err := httpkey.NewSQL(db, s.config(httpkey.Config{}))
	require.NoError(t, err)
	h := keys.Handle(func(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
		_, err := tx.ExecContext(r.Context(), s.SQL(`INSERT INTO {schema}.orders DEFAULT VALUES`))
		return err
	})
	first := post(h, "k", "")
	require.Equal(t, http.StatusOK, first.Code)
	requireReplay(t, first, post(h, "k", ""))
	require.Equal(t, 1, s.orders())
}

func TestSameKeyWithAnotherRequestIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{}, s.place)
	first := post(h, "k", "tea")
	for _, r := range []*http.Request{
		request("PUT", "/orders", "k", "tea"),
		request("POST", "/refunds", "k", "tea"),
		request("POST", "/orders?rush", "k", "tea"),
		request("POST", "/orders", "k", "tea "),
		request("POST", "/orderst", "k", "ea"),
	} {
		requireProblem(t, send(h, r), 422, "another method, path, query or body")
	}
	requireProblem(t, send(http.StripPrefix("/v2", h), request("POST", "/v2/orders", "k", "tea")), 422, "another")
	requireReplay(t, first, post(h, "k", "tea"))
	require.Equal(t, 1, s.orders())
}

func TestCallersDoNotShareKeys(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, _ pgx.Tx) error {
		w.WriteHeader(http.StatusCreated)
		_, err := fmt.Fprint(w, millrace.IdempotencyKey(r.Context()))
		return err
	})
	as := func(account, key string) *httptest.ResponseRecorder {
		r := request("POST", "/orders", key, "tea")
		r.Header.Set("Account", account)
		return send(h, r)
	}
	seen := map[string]bool{}
	for _, pair := range [][2]string{{"ab", "c"}, {"a", "bc"}, {"bob\x00\xff", "c"}} {
		first := as(pair[0], pair[1])
		requireFirst(t, first)
		requireReplay(t, first, as(pair[0], pair[1]))
		seen[first.Body.String()] = true
	}
	require.Len(t, seen, 3)
	requireProblem(t, as("", "c"), 401, "who it is from")
}

func TestRepeatOfARunningRequestGets409AtOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	entered, release := make(chan struct{}), make(chan struct{})
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		err := s.place(w, r, tx)
		if r.Header.Get(httpkey.Header) == "slow" {
			close(entered)
			<-release
		}
		return err
	})
	first, done := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		h.ServeHTTP(first, request("POST", "/orders", "slow", "tea"))
	}()
	<-entered
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	repeat := send(h, request("POST", "/orders", "slow", "tea").WithContext(ctx))
	other, early := post(h, "other", "milk"), first.Body.String()
	close(release)
	<-done

	requireProblem(t, repeat, 409, "still being handled")
	require.Equal(t, "1", repeat.Header().Get("Retry-After"))
	requireFirst(t, other)
	require.Empty(t, early, "nothing is sent before the commit")
	requireReplay(t, first, post(h, "slow", "tea"))
}

func TestRacingRepeatsRunTheHandlerOnce(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, " Serializable "} {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			var runs atomic.Int64
			h := s.handle(httpkey.Config{Isolation: level}, func(w http.ResponseWriter, r *http.Request, _ pgx.Tx) error {
				w.WriteHeader(http.StatusCreated)
				_, err := fmt.Fprint(w, runs.Add(1))
				return err
			})
			race := func(key string) map[string]int {
				var mu sync.Mutex
				var clients sync.WaitGroup
				answers := map[string]int{}
				for range 6 {
					clients.Go(func() {
						answer := "409"
						if w := post(h, key, "tea"); w.Code != http.StatusConflict {
							answer = fmt.Sprint(w.Code, " ", w.Body)
						}
						mu.Lock()
						defer mu.Unlock()
						answers[answer]++
					})
				}
				clients.Wait()
				return answers
			}
			for i := 1; i <= 40; i++ {
				want := fmt.Sprint("201 ", i)
				answers := race(want)
				require.Equal(t, 6, answers[want]+answers["409"], answers)
				require.Equal(t, map[string]int{want: 6}, race(want), "replays do not conflict with each other")
			}
			require.EqualValues(t, 40, runs.Load())
		})
	}
}

func TestHeadersOfOuterMiddlewareAreKeptAndNotStored(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error {
		w.Header().Add("Vary", "Accept")
		return nil
	})
	for _, id := range []string{"1", "2"} {
		w := httptest.NewRecorder()
		w.Header().Set("Request-Id", id)
		w.Header().Set("Vary", "Origin")
		h.ServeHTTP(w, request("POST", "/orders", "k", ""))
		require.Equal(t, id, w.Header().Get("Request-Id"))
		require.Equal(t, []string{"Origin", "Accept"}, w.Header().Values("Vary"))
	}
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestRequestAndReplayTakeTwoRoundTripsEach(t *testing.T) {
	t.Parallel()
	var writes atomic.Int64
	direct := newShop(t)
	direct.Exec(t, `INSERT INTO {schema}.http_keys VALUES ('', '', '', now())`)
	s := direct.withPool(func(cfg *pgxpool.Config) {
		cfg.MaxConns = 1
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		dial := cfg.ConnConfig.DialFunc
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return countingConn{conn, &writes}, err
		}
	})
	h := s.handle(httpkey.Config{}, func(http.ResponseWriter, *http.Request, pgx.Tx) error { return nil })
	// These prepare the statements, and set off the pruner, which then rests.
	requireReplay(t, post(h, "warm", ""), post(h, "warm", ""))
	require.Eventually(t, func() bool { return direct.keys() == 1 }, 30*time.Second, 5*time.Millisecond)

	writes.Store(0)
	first := post(h, "k", "")
	require.EqualValues(t, 2, writes.Swap(0))
	requireReplay(t, first, post(h, "k", ""))
	require.EqualValues(t, 2, writes.Load())
}

// A header without a value is how a handler keeps net/http from guessing one.
func TestSuppressedContentTypeIsNotGuessedForAReplay(t *testing.T) {
	t.Parallel()
	h := newShop(t).handle(httpkey.Config{}, func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error {
		w.Header()["Content-Type"] = nil
		_, err := fmt.Fprint(w, "<html>")
		return err
	})
	first := post(h, "k", "")
	require.Contains(t, first.Header(), "Content-Type")
	requireReplay(t, first, post(h, "k", ""))
}
