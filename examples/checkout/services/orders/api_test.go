package orders_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/service"
)

type api struct {
	*millracetest.Env
	handler http.Handler
}

func newAPI(t *testing.T) api {
	env := millracetest.New(t, orders.Tables, `INSERT INTO prices VALUES ('tea', 650), ('yacht', 2000000000)`)
	served := env.Serve(service.Config{Name: "orders", NoRelay: true}, func(svc *service.Service) error {
		return orders.Register(svc, orders.Config{Customer: func(r *http.Request) string { return r.Header.Get("Customer") }})
	})
	address, err := url.Parse(served.URL)
	require.NoError(t, err)
	return api{env, httputil.NewSingleHostReverseProxy(address)}
}

func (a api) call(customer, method, path, body string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Customer", customer)
	r.Header.Set("Idempotency-Key", "k")
	a.handler.ServeHTTP(w, r)
	return w
}

func oneLine(product, quantity string) string {
	return `{"card":"visa","lines":[{"product":"` + product + `","quantity":` + quantity + `}]}`
}

func TestOrderIsPlacedOnceAndShownOnlyToItsCustomer(t *testing.T) {
	t.Parallel()
	a := newAPI(t)
	body := `{"card":" visa ","lines":[{"product":" Tea ","quantity":2},{"product":"yacht","quantity":1000}]}` + "\r\n"
	first := a.call("ann", "POST", "/orders", body)
	require.Equal(t, http.StatusAccepted, first.Code, first.Body.String())
	require.Contains(t, first.Body.String(), `"cents":2000000001300,"status":"pending"`)
	require.Equal(t, first.Body.String(), a.call("ann", "POST", "/orders", body).Body.String())
	require.EqualValues(t, 1, a.Int(`SELECT count(*) FROM orders`))
	require.EqualValues(t, 1, a.Int(`SELECT count(*) FROM millrace.outbox_pending`))

	location := first.Header().Get("Location")
	require.Equal(t, first.Body.String(), a.call("ann", "GET", location, "").Body.String())
	require.Equal(t, http.StatusNotFound, a.call("bob", "GET", location, "").Code)
	require.Equal(t, http.StatusNotFound, a.call("ann", "GET", "/orders/%00", "").Code)
}

func TestBadOrderIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	a := newAPI(t)
	for _, c := range []struct {
		body   string
		status int
		detail string
	}{
		{``, 400, "not an order in JSON"},
		{`{"lines":`, 400, "not an order in JSON"},
		{`[]`, 400, "not an order in JSON"},
		{`{"cents":1}`, 400, `unknown field "cents"`},
		{oneLine("tea", "1") + `}`, 400, "goes on after"},
		{oneLine("tea", "1.5"), 400, "quantity cannot be the number 1.5"},
		{oneLine("tea", "99999999999999999999"), 400, "quantity cannot be the number 9999"},
		{oneLine("tea", `"2"`), 400, "quantity cannot be the string"},
		{oneLine("tea", "-1"), 422, "is -1, and must be from 1 to 1000"},
		{oneLine("tea", "0"), 422, "is 0"},
		{oneLine("tea", "1001"), 422, "is 1001"},
		{oneLine("tae", "1"), 422, `no product "tae"`},
		{oneLine(`t\u0000`, "1"), 422, "no product"},
		{`null`, 422, "has 0"},
		{`{"lines":[` + strings.Repeat(`{},`, 20) + `{}]}`, 422, "has 21"},
		{`{"lines":[{"product":"tea","quantity":1}]}`, 422, "card"},
		{strings.Repeat(" ", 20_000), 413, "limit"},
	} {
		w := a.call("ann", "POST", "/orders", c.body)
		var problem struct{ Detail string }
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
		require.Equal(t, c.status, w.Code, problem.Detail)
		require.Contains(t, problem.Detail, c.detail)
	}
	require.Zero(t, a.Int(`SELECT count(*) FROM orders`))
	require.Equal(t, http.StatusAccepted, a.call("ann", "POST", "/orders", oneLine("tea", "1")).Code, "the key is still free")
}
