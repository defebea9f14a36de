package httpkey_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func placeOrder(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
	product := r.FormValue("product")
	if product == "" {
		return httpkey.Refuse(http.StatusBadRequest, "Name a product.")
	}
	var id string
	err := tx.QueryRow(r.Context(), `INSERT INTO orders (product) VALUES ($1) RETURNING id::text`, product).Scan(&id)
	if err != nil {
		return err
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, "order", id)
	return outbox.Writer{}.Add(r.Context(), tx, outbox.Event{Topic: "orders", Key: id, Payload: []byte(product)})
}

func Example() {
	pool, drop := testenv.ExampleDB(`CREATE TABLE orders (id serial PRIMARY KEY, product text)`)
	defer drop()

	keys, err := httpkey.New(pool, httpkey.Config{Caller: accountID})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /orders", keys.Handle(placeOrder))

	for _, form := range []string{"", "product=tea", "product=tea", "product=milk"} {
		r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.Header.Set("Idempotency-Key", "8e03978e")
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		fmt.Printf("%d replayed=%q %s", w.Code, w.Header().Get(httpkey.ReplayedHeader), w.Body)
	}
	// Output:
	// 400 replayed="" {"title":"Bad Request","status":400,"detail":"Name a product."}
	// 201 replayed="" order 1
	// 201 replayed="true" order 1
	// 422 replayed="" {"title":"Unprocessable Entity","status":422,"detail":"This Idempotency-Key was used with another method, path, query or body. A new request needs a new key."}
}

func ExampleRefuse() {
	fmt.Println(httpkey.Refuse(http.StatusUnprocessableEntity, "There is no product %q.", "tae"))
	// Output: 422: There is no product "tae".
}

// accountID stands in for what your authentication middleware has found.
func accountID(*http.Request) string { return "account-1" }
