package orders

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/examples/checkout/services/contract"
)

// Request is the body of POST /orders.
type Request struct {
	Lines []contract.Line `json:"lines"`
	Card  string          `json:"card"`
}

const (
	maxLines    = 20
	maxQuantity = 1000

	example = `{"lines":[{"product":"tea","quantity":2}],"card":"visa"}`
)

// name is the form of a product and of a card's token.
var name = regexp.MustCompile(`^[\w-]{1,64}$`)

func readRequest(body io.Reader) (req Request, _ error) {
	// PowerShell and .NET may send a byte order mark, which encoding/json refuses.
	text := bufio.NewReader(body)
	if first, _, err := text.ReadRune(); err == nil && first != '\uFEFF' {
		_ = text.UnreadRune() // It cannot fail after ReadRune.
	}
	decoder := json.NewDecoder(text)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&req)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return req, httpkey.Refuse(http.StatusBadRequest, "The field %s cannot be the %s. An order looks like %s", wrong.Field, wrong.Value, example)
	}
	if err != nil {
		return req, httpkey.Refuse(http.StatusBadRequest, "The body is not an order in JSON (%v). One looks like %s", err, example)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return req, httpkey.Refuse(http.StatusBadRequest, "The body goes on after the order.")
	}
	return req, req.normalize()
}

func (req *Request) normalize() error {
	if n := len(req.Lines); n < 1 || n > maxLines {
		return invalid("An order has from 1 to %d lines, and this one has %d.", maxLines, n)
	}
	for i := range req.Lines {
		line := &req.Lines[i]
		if line.Product = strings.ToLower(strings.TrimSpace(line.Product)); !name.MatchString(line.Product) {
			return unknown(line.Product)
		}
		if line.Quantity < 1 || line.Quantity > maxQuantity {
			return invalid("The quantity of %s is %d, and must be from 1 to %d.", line.Product, line.Quantity, maxQuantity)
		}
	}
	if req.Card = strings.TrimSpace(req.Card); !name.MatchString(req.Card) {
		return invalid("The card must be a token of 1 to 64 letters, digits, _ and -.")
	}
	return nil
}

// price returns what the lines cost, by the shop's prices and never the client's.
func price(ctx context.Context, tx pgx.Tx, lines []contract.Line) (cents int64, _ error) {
	var missing *string
	err := tx.QueryRow(ctx, `SELECT coalesce(sum(cents * quantity), 0), min(product) FILTER (WHERE cents IS NULL)
		FROM jsonb_to_recordset($1) AS line(product text, quantity bigint) LEFT JOIN prices USING (product)`, lines).Scan(&cents, &missing)
	if err == nil && missing != nil {
		err = unknown(*missing)
	}
	return cents, err
}

func unknown(product string) error { return invalid("There is no product %.64q.", product) }

func invalid(format string, args ...any) error {
	return httpkey.Refuse(http.StatusUnprocessableEntity, format, args...)
}
