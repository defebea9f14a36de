package httpkey_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type handlerFunc = func(http.ResponseWriter, *http.Request, pgx.Tx) error

// shop is a database with a table of orders.
type shop struct {
	testenv.Database
	t *testing.T
}

func newShop(t *testing.T) shop { return shopIn(t, testenv.DB(t)) }

func shopIn(t *testing.T, db testenv.Database) shop {
	db.Exec(t, `CREATE TABLE {schema}.orders (id serial PRIMARY KEY, body bytea UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	return shop{db, t}
}

func (s shop) config(cfg httpkey.Config) httpkey.Config {
	cfg.Schema, cfg.Logger = s.Schema, testenv.Logger(s.t)
	cfg.Caller = func(r *http.Request) string { return r.Header.Get("Account") }
	return cfg
}

func (s shop) handle(cfg httpkey.Config, fn handlerFunc) http.Handler {
	keys, err := httpkey.New(s.Pool, s.config(cfg))
	require.NoError(s.t, err)
	return keys.Handle(fn)
}

func (s shop) insert(r *http.Request, tx pgx.Tx) (id int, err error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return 0, err
	}
	err = tx.QueryRow(r.Context(), s.SQL(`INSERT INTO {schema}.orders (body) VALUES ($1) RETURNING id`), body).Scan(&id)
	return id, err
}

func (s shop) place(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
	id, err := s.insert(r, tx)
	if err != nil {
		return err
	}
	w.Header().Set("Location", fmt.Sprint("/orders/", id))
	w.WriteHeader(http.StatusCreated)
	_, err = fmt.Fprint(w, "order ", id)
	return err
}

func (s shop) orders() int { return int(s.Int(s.t, `SELECT count(*) FROM {schema}.orders`)) }
func (s shop) keys() int   { return int(s.Int(s.t, `SELECT count(*) FROM {schema}.http_keys`)) }

func request(method, target, key, body string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Account", "alice")
	if key != "" {
		r.Header.Set(httpkey.Header, key)
	}
	return r
}

func send(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func post(h http.Handler, key, body string) *httptest.ResponseRecorder {
	return send(h, request(http.MethodPost, "/orders", key, body))
}

func requireProblem(t *testing.T, w *httptest.ResponseRecorder, status int, detail string) {
	t.Helper()
	require.Equal(t, status, w.Code, w.Body.String())
	require.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	var problem struct {
		Title, Detail string
		Status        int
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
	require.Equal(t, status, problem.Status)
	require.Equal(t, http.StatusText(status), problem.Title)
	require.Contains(t, problem.Detail, detail)
}

func requireFirst(t *testing.T, w *httptest.ResponseRecorder) {
	t.Helper()
	require.Equal(t, http.StatusCreated, w.Code, w.Body.String())
	require.Empty(t, w.Header().Get(httpkey.ReplayedHeader))
}

func requireReplay(t *testing.T, first, again *httptest.ResponseRecorder) {
	t.Helper()
	want := first.Header().Clone()
	want.Set(httpkey.ReplayedHeader, "true")
	require.Equal(t, first.Code, again.Code, again.Body.String())
	require.Equal(t, want, again.Header())
	require.Equal(t, first.Body.String(), again.Body.String())
}
