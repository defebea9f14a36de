package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
)

var stockAPI = api{
	name: "hand-written",
	settings: "Hand-written HTTP handler: BEGIN, the key and the request's hash by INSERT ON CONFLICT, the work with the forwarder's publisher, " +
		"the response by UPDATE, and COMMIT. A repeat reads the response and rolls back. The keys have an index for their clean-up.",
	sender: stockOutbox,
	serve: func(ctx context.Context, t *trial, place placer) (http.Handler, error) {
		err := t.exec(ctx, `CREATE TABLE idempotency_keys (
				caller text, key text, request bytea NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
				status smallint, location text, body bytea, PRIMARY KEY (caller, key)) WITH (fillfactor = 80);
			CREATE INDEX ON idempotency_keys (created_at)`)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := serveStockRequest(t, place, w, r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}), err
	},
}

func serveStockRequest(t *trial, place placer, w http.ResponseWriter, r *http.Request) error {
	ctx, caller, key := r.Context(), r.Header.Get(accountHeader), r.Header.Get(httpkey.Header)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		return err
	}
	hash := sha256.New()
	hash.Write([]byte(r.Method + " " + r.RequestURI + "\n"))
	hash.Write(body)
	request := hash.Sum(nil)

	tx, err := t.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	claimed, err := tx.Exec(ctx, `INSERT INTO idempotency_keys (caller, key, request) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, caller, key, request)
	if err != nil {
		return err
	}
	if claimed.RowsAffected() == 0 {
		return replayStock(ctx, tx, w, caller, key, request)
	}
	location, response, err := place(ctx, tx, body)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `UPDATE idempotency_keys SET status = $3, location = $4, body = $5 WHERE caller = $1 AND key = $2`,
		caller, key, http.StatusCreated, location, response)
	if err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	respond(w, http.StatusCreated, location, response)
	return nil
}

func replayStock(ctx context.Context, tx pgx.Tx, w http.ResponseWriter, caller, key string, request []byte) error {
	var first, body []byte
	var status int
	var location string
	err := tx.QueryRow(ctx, `SELECT request, status, location, body FROM idempotency_keys WHERE caller = $1 AND key = $2`,
		caller, key).Scan(&first, &status, &location, &body)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(first, request):
		http.Error(w, "the key was used with another request", http.StatusUnprocessableEntity)
	default:
		w.Header().Set(httpkey.ReplayedHeader, "true")
		respond(w, status, location, body)
	}
	return nil
}
