package demo

import (
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
)

// withDashboard mounts the dashboard beside the shop's API. It has no Auth, so it
// answers only to this machine, whatever the shop listens on, and only with the token.
func withDashboard(api http.Handler, pool *pgxpool.Pool, schema, token string) (*dashboard.Dashboard, http.Handler, error) {
	a, err := admin.New(pool, admin.Config{Schema: schema})
	if err != nil {
		return nil, nil, err
	}
	pages, err := dashboard.New(a, dashboard.Config{Token: token})
	if err != nil {
		return nil, nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.Handle("/millrace", pages)
	mux.Handle("/millrace/", pages)
	return pages, mux, nil
}
