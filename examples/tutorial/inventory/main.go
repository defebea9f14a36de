// Inventory is the tutorial's second service. It takes one unit from the stock for each order.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/service"
)

const tables = `
	CREATE TABLE IF NOT EXISTS stock (product text PRIMARY KEY, units int DEFAULT 10);
	INSERT INTO stock VALUES ('tea') ON CONFLICT DO NOTHING`

func main() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := svc.Pool().Exec(ctx, tables); err != nil {
		log.Fatal(err)
	}
	svc.Handle("reserve", "orders", reserve)
	svc.Route("GET /stock", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var stock string
		err := svc.Pool().QueryRow(r.Context(), `SELECT json_object_agg(product, units ORDER BY product) FROM stock`).Scan(&stock)
		answer(w, stock, err)
	}))
	svc.Route("PUT /stock/{product}", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := svc.Pool().Exec(r.Context(), `INSERT INTO stock VALUES ($1) ON CONFLICT DO NOTHING`, r.PathValue("product"))
		answer(w, "stocked", err)
	}))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func reserve(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	product := millrace.Key(msg)
	result, err := tx.Exec(ctx, `UPDATE stock SET units = units - 1 WHERE product = $1`, product)
	if err == nil && result.RowsAffected() == 0 {
		return inbox.Permanent(fmt.Errorf("%q is not stocked", product))
	}
	return err
}

func answer(w http.ResponseWriter, text string, err error) {
	if err != nil {
		log.Print(err)
		http.Error(w, "the database failed", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(w, text)
}
