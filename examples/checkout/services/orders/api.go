package orders

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/outbox"
)

// View is an order as the API shows it.
type View struct {
	ID     string          `json:"id"`
	Lines  []contract.Line `json:"lines"`
	Cents  int64           `json:"cents"`
	Status contract.Status `json:"status"`
	Reason string          `json:"reason,omitempty"`
}

// place stores the order, its saga, the first command and the response in one transaction.
func (s *Service) place(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
	ctx := r.Context()
	req, err := readRequest(r.Body)
	if err != nil {
		return err
	}
	cents, err := price(ctx, tx, req.Lines)
	if err != nil {
		return err
	}
	id, o := outbox.NewID(), order{Customer: s.customer(r), Lines: req.Lines, Card: req.Card, Cents: cents}
	_, err = tx.Exec(ctx, `INSERT INTO orders (id, customer, lines, cents, status) VALUES ($1, $2, $3, $4, $5)`,
		id, o.Customer, o.Lines, o.Cents, contract.Pending)
	if err != nil {
		return err
	}
	if _, err := s.checkout.Start(ctx, s.sagas, tx, id, o); err != nil {
		return err
	}
	w.Header().Set("Location", "/orders/"+id)
	respond(w, http.StatusAccepted, "application/json", View{ID: id, Lines: o.Lines, Cents: o.Cents, Status: contract.Pending})
	return nil
}

const noSuchOrder = "You have no order with this id."

func (s *Service) show(w http.ResponseWriter, r *http.Request) {
	id, err := uuid.Parse(r.PathValue("id"))
	if err != nil {
		problem(w, http.StatusNotFound, noSuchOrder)
		return
	}
	var v View
	err = s.pool.QueryRow(r.Context(), `SELECT id, lines, cents, status, reason FROM orders WHERE id = $1 AND customer = $2`,
		id, s.customer(r)).Scan(&v.ID, &v.Lines, &v.Cents, &v.Status, &v.Reason)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		problem(w, http.StatusNotFound, noSuchOrder)
	case err != nil:
		slog.ErrorContext(r.Context(), "could not read an order", "error", err)
		problem(w, http.StatusInternalServerError, "The order could not be read.")
	default:
		respond(w, http.StatusOK, "application/json", v)
	}
}

func problem(w http.ResponseWriter, status int, detail string) {
	respond(w, status, "application/problem+json", map[string]any{"title": http.StatusText(status), "status": status, "detail": detail})
}

func respond(w http.ResponseWriter, status int, contentType string, body any) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
