package dashboard_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
)

func Example() {
	pool, err := pgxpool.New(context.Background(), "postgres://app@localhost/shop") // connects on first use
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	mux, password := http.NewServeMux(), "from your secret store"

	a, err := admin.New(pool, admin.Config{})
	if err != nil {
		log.Fatal(err)
	}
	pages, err := dashboard.New(a, dashboard.Config{Auth: dashboard.BasicAuth("ops", password)})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/ops/millrace/", pages)

	stranger := httptest.NewRecorder()
	mux.ServeHTTP(stranger, httptest.NewRequest(http.MethodGet, "/ops/millrace/", nil))
	fmt.Println(stranger.Code)
	// Output: 401
}
