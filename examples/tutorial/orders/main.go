// Orders is the tutorial's first service. It stores each order and announces it.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

func main() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "orders", Topics: []kafka.Topic{{Name: "orders"}}})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := svc.Pool().Exec(ctx, `CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, product text)`); err != nil {
		log.Fatal(err)
	}
	customer := func(*http.Request) string { return "guest" } // a real service asks its authentication
	svc.Route("POST /orders/{product}", svc.Idempotent(httpkey.Config{Caller: customer}, place))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func place(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
	product := r.PathValue("product")
	var id int
	if err := tx.QueryRow(r.Context(), `INSERT INTO orders (product) VALUES ($1) RETURNING id`, product).Scan(&id); err != nil {
		return err
	}
	fmt.Fprintf(w, "order %d placed\n", id)
	return outbox.Writer{}.Add(r.Context(), tx, outbox.Event{Topic: "orders", Key: product, Payload: fmt.Append(nil, id)})
}
