package httpkey_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestFailureRollsBackAndFreesTheKey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	answer := func(status int) handlerFunc {
		return func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error { w.WriteHeader(status); return nil }
	}
	fail := func(err error) handlerFunc {
		return func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error { fmt.Fprint(w, "secret"); return err }
	}
	ignoring := func(statement string) handlerFunc {
		return func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
			_, _ = tx.Exec(r.Context(), s.SQL(statement))
			fmt.Fprint(w, "secret")
			return nil
		}
	}
	for name, c := range map[string]struct {
		then   handlerFunc
		status int
	}{
		"error":           {fail(errors.New("secret")), 500},
		"refusal":         {fail(fmt.Errorf("secret: %w", httpkey.Refuse(402, "No."))), 402},
		"refusal with ok": {fail(httpkey.Refuse(200, "secret")), 500},
		"panic":           {func(http.ResponseWriter, *http.Request, pgx.Tx) error { panic("secret") }, 500},
		"502":             {answer(502), 502},
		"429":             {answer(429), 429},
		"408":             {answer(408), 408},
		"invalid status":  {answer(42), 500},
		"ignored error":   {ignoring(`SELECT 1/0`), 500},
		"failed commit":   {ignoring(`INSERT INTO {schema}.orders (body) VALUES ('twin'), ('twin')`), 500},
		"lost connection": {ignoring(`SELECT pg_terminate_backend(pg_backend_pid())`), 503},
		"large body": {func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error {
			fmt.Fprint(w, strings.Repeat("secret", 20))
			return nil
		}, 500},
		"large header": {func(w http.ResponseWriter, _ *http.Request, _ pgx.Tx) error {
			w.Header().Set("Link", strings.Repeat("x", 100))
			return nil
		}, 500},
	} {
		before := s.orders()
		w := post(s.handle(httpkey.Config{MaxResponseBytes: 100}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
			_, err := s.insert(r, tx)
			require.NoError(t, err)
			return c.then(w, r, tx)
		}), name, name)
		require.Equal(t, c.status, w.Code, name)
		require.NotContains(t, w.Body.String(), "secret", name)
		require.Equal(t, before, s.orders(), name)
		s.requireFree(name)
	}
}

// requireFree allows for a server that has yet to notice a closed connection.
func (s shop) requireFree(key string) {
	h := s.handle(httpkey.Config{}, s.place)
	w := post(h, key, "corrected "+key)
	require.Eventually(s.t, func() bool {
		if w.Code == http.StatusConflict {
			w = post(h, key, "corrected "+key)
		}
		return w.Code != http.StatusConflict
	}, 30*time.Second, time.Millisecond)
	requireFirst(s.t, w)
}

func TestAbandonedRequestFreesTheKey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	ctx, hangUp := context.WithCancel(t.Context())
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		defer hangUp()
		if err := s.place(w, r, tx); err != nil || r.Method == http.MethodPost {
			return err
		}
		panic(http.ErrAbortHandler)
	})
	requireProblem(t, send(h, request("POST", "/orders", "a", "tea").WithContext(ctx)), 503, "interrupted")
	require.PanicsWithValue(t, http.ErrAbortHandler, func() { send(h, request("PUT", "/orders", "b", "tea")) })
	require.Zero(t, s.orders())
	s.requireFree("a")
	s.requireFree("b")
}

func TestAHandlerThatHangsLosesItsKeyAndConnectionOnceItsClientHasGone(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	ctx, hangUp := context.WithCancel(t.Context())
	hung, released := make(chan error), make(chan struct{})
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		hung <- s.place(w, r, tx)
		<-released
		return nil
	})
	status := make(chan int)
	go func() { status <- send(h, request("POST", "/orders", "a", "tea").WithContext(ctx)).Code }()
	require.NoError(t, testenv.Await(t, hung))
	hangUp()
	s.requireFree("a")

	close(released)
	require.Equal(t, http.StatusServiceUnavailable, testenv.Await(t, status))
	require.Equal(t, 1, s.orders())
}

func TestWrittenClientErrorIsAnOutcomeAndIsReplayed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		_, err := s.insert(r, tx)
		http.Error(w, "declined", http.StatusPaymentRequired)
		return err
	})
	first := post(h, "k", "tea")
	require.Equal(t, http.StatusPaymentRequired, first.Code)
	requireReplay(t, first, post(h, "k", "tea"))
	require.Equal(t, 1, s.orders())
}

func TestConflictRunsTheHandlerAgainFromTheStart(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	states, outsideKeys := []string{"40001", "40P01"}, map[string]int{}
	raise := func(r *http.Request, tx pgx.Tx, state string) error {
		_, err := tx.Exec(r.Context(), `DO $$ BEGIN RAISE SQLSTATE '`+state+`'; END $$`)
		return err
	}
	w := post(s.handle(httpkey.Config{}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		outsideKeys[millrace.IdempotencyKey(r.Context())+r.Header.Get("Touched")]++
		r.Header.Set("Touched", "yes")
		if err := s.place(w, r, tx); err != nil || len(states) == 0 {
			return err
		}
		defer func() { states = states[1:] }()
		return raise(r, tx, states[0])
	}), "k", "tea")
	requireFirst(t, w)
	require.Equal(t, "order 3", w.Body.String())
	require.Len(t, outsideKeys, 1)
	require.Equal(t, 1, s.orders())
	require.EqualValues(t, 3, s.Int(t, `SELECT id FROM {schema}.orders WHERE body = 'tea'`))

	always := s.handle(httpkey.Config{}, func(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error { return raise(r, tx, "40001") })
	requireProblem(t, post(always, "other", "tea"), 503, "Repeat it")
}

func TestBadRequestNeverReachesTheHandler(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{MaxRequestBytes: 10}, s.place)
	requireProblem(t, post(h, "", "tea"), 400, "needs an Idempotency-Key")
	requireProblem(t, post(h, `"k`, "tea"), 400, "The Idempotency-Key has no closing quote.")
	requireProblem(t, post(h, "k", "eleven long"), 413, "limit of 10 bytes")

	r := request("POST", "/orders", "a", "tea")
	r.Header.Add(httpkey.Header, "b")
	requireProblem(t, send(h, r), 400, "2 Idempotency-Key headers")

	r = request("POST", "/orders", "k", "tea")
	r.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	requireProblem(t, send(h, r), 400, "could not be read")

	r = request("POST", "/orders", "k", "n=1")
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	require.NoError(t, r.ParseForm())
	requireProblem(t, send(h, r), 500, "failed")

	require.Zero(t, s.orders())
	requireFirst(t, post(h, "k", "ten long.."))
}

func TestOptionalKeyMayBeLeftOut(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	h := s.handle(httpkey.Config{Optional: true}, s.place)
	requireFirst(t, post(h, "", "tea"))
	requireFirst(t, post(h, "", "milk"))
	require.Zero(t, s.keys())
	requireReplay(t, post(h, "k", "jam"), post(h, "k", "jam"))
	requireProblem(t, post(h, " ", "jam"), 400, "is empty")

	refusing := s.handle(httpkey.Config{Optional: true}, func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		return errors.Join(s.place(w, r, tx), httpkey.Refuse(422, "No."))
	})
	requireProblem(t, post(refusing, "", "salt"), 422, "No.")
	require.Equal(t, 3, s.orders())
}

func TestOutageGets503AndResponsesOutliveIt(t *testing.T) {
	t.Parallel()
	db, server := testenv.PrivateDB(t)
	s := shopIn(t, db)
	h := s.handle(httpkey.Config{}, s.place)
	first := post(h, "k", "tea")
	require.NoError(t, server.Stop(t.Context()))
	requireProblem(t, post(h, "k", "tea"), 503, "Repeat it")
	s.Pool.Reset()
	requireProblem(t, post(h, "k", "tea"), 503, "Repeat it")
	require.NoError(t, server.Start(t.Context()))
	requireReplay(t, first, post(h, "k", "tea"))
}

func TestBadConfigIsRefused(t *testing.T) {
	t.Parallel()
	pool := testenv.EmptyDB(t).Pool
	caller := func(*http.Request) string { return "alice" }
	for why, cfg := range map[string]httpkey.Config{
		"set Caller":       {},
		"Retention":        {Caller: caller, Retention: 24},
		"MaxRequestBytes":  {Caller: caller, MaxRequestBytes: -1},
		"MaxResponseBytes": {Caller: caller, MaxResponseBytes: 1 << 30},
		"schema name":      {Caller: caller, Schema: `a"b`},
		"Isolation":        {Caller: caller, Isolation: "strict"},
	} {
		_, err := httpkey.New(pool, cfg)
		require.ErrorContains(t, err, why)
	}
	_, err := httpkey.New(nil, httpkey.Config{Caller: caller})
	require.ErrorContains(t, err, "nil")
	_, err = httpkey.NewSQL(nil, httpkey.Config{Caller: caller})
	require.ErrorContains(t, err, "nil")
}
