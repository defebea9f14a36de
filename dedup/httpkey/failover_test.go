package httpkey_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestNoSuccessIsReportedThatTheStandbyLacks(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t)
	s := shopIn(t, db)
	h := s.handle(httpkey.Config{}, s.place)
	db.SetStandby(t, "absent")
	answers := make(chan *httptest.ResponseRecorder, 1)
	// An operator cancels every wait that looks stuck.
	answer := func() *httptest.ResponseRecorder {
		go func() { answers <- post(h, "k", "a book") }()
		require.Eventually(t, func() bool {
			s.Exec(t, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '100 ms'`)
			return len(answers) > 0
		}, time.Minute, 10*time.Millisecond)
		return <-answers
	}
	requireProblem(t, answer(), http.StatusServiceUnavailable, "may or may not have taken effect")
	require.Equal(t, 1, s.orders(), "the order is visible, though only the primary has it")
	requireProblem(t, answer(), http.StatusServiceUnavailable, "may or may not have taken effect")

	db.SetStandby(t, "")
	replayed := post(h, "k", "a book")
	require.Equal(t, http.StatusCreated, replayed.Code)
	require.Equal(t, "true", replayed.Header().Get(httpkey.ReplayedHeader))
}

func TestRequestsSucceedOnceNewConnectionsCanWrite(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	cfg, err := pgxpool.ParseConfig(s.DirectURL())
	require.NoError(t, err)
	cfg.MaxConns = 1
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(t, err)
	defer pool.Close()
	keys, err := httpkey.New(pool, s.config(httpkey.Config{}))
	require.NoError(t, err)
	h := keys.Handle(s.place)
	s.Exec(t, `INSERT INTO {schema}.http_keys VALUES ('', 'expired', '', now() - interval '1 day')`)
	requireFirst(t, post(h, "before", "a pen"))
	require.Eventually(t, func() bool { return s.keys() == 1 }, time.Minute, 5*time.Millisecond, "pruning is done with the connection")

	_, err = pool.Exec(t.Context(), "SET default_transaction_read_only = on")
	require.NoError(t, err)
	requireProblem(t, post(h, "k", "a book"), http.StatusServiceUnavailable, "Repeat it")
	requireFirst(t, post(h, "k", "a book"))
}

func TestARequestWithoutAKeyIsNotRunAgainOnceItMayHaveCommitted(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t)
	s := shopIn(t, db)
	s.Exec(t, `ALTER TABLE {schema}.orders DROP CONSTRAINT orders_body_key`)
	cfg := db.Pool.Config()
	cfg.MaxConns = 2
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	keys, err := httpkey.New(pool, s.config(httpkey.Config{Optional: true}))
	require.NoError(t, err)
	others, err := httpkey.New(pool, s.config(httpkey.Config{Optional: true}))
	require.NoError(t, err)

	// A slow request has one connection, so the order gets the last on loan.
	holding, release := make(chan struct{}), make(chan struct{})
	go post(others.Handle(func(http.ResponseWriter, *http.Request, pgx.Tx) error {
		close(holding)
		<-release
		return nil
	}), "", "")
	<-holding
	db.SetStandby(t, "absent")
	answered := make(chan int, 1)
	go func() { answered <- post(keys.Handle(s.place), "", "a book").Code }()
	// The loan is taken back while COMMIT waits for the standby, which makes the order visible.
	assert.Eventually(t, func() bool { return s.orders() == 1 }, 30*time.Second, 10*time.Millisecond)
	db.SetStandby(t, "")
	close(release)
	status := <-answered
	require.Equal(t, 1, s.orders())
	require.Equal(t, http.StatusServiceUnavailable, status)
}
