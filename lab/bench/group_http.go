package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
)

func init() {
	large := func(requests int) shape { return standard(requests).with(func(s *shape) { s.payload = 100_000 }) }
	versus := func(name string, shape shape, repeats int) measure {
		return measure{name, perSecond, post(ourAPI, name, shape, repeats), post(stockAPI, name, shape, repeats), atLeast(1)}
	}
	register(group{name: "http", rank: 67, measures: []measure{
		versus("first", standard(6_000), 0),
		versus("replay", standard(500), 20),
		versus("first-100kB", large(400), 0),
		versus("replay-100kB", large(100), 20),
	}})
}

const httpSettings = "HTTP: 16 clients POST over loopback, with keep-alive and an Idempotency-Key. The handler inserts an order, adds the " +
	"request's body as an event and answers with it too. No relay runs. The first tenth is a warm-up."

// api is a way to serve requests that have an Idempotency-Key: ours or a baseline.
type api struct {
	name, settings string
	sender         sender
	serve          func(ctx context.Context, t *trial, place placer) (http.Handler, error)
}

// placer is the business of a request. It returns the response's location and body.
type placer func(ctx context.Context, tx pgx.Tx, body []byte) (location string, response []byte, err error)

const accountHeader = "Account"

var ourAPI = api{
	name: "httpkey", settings: "httpkey: on its defaults, with Writer.Add.", sender: ourOutbox,
	serve: func(_ context.Context, t *trial, place placer) (http.Handler, error) {
		caller := func(r *http.Request) string { return r.Header.Get(accountHeader) }
		keys, err := httpkey.New(t.pool, httpkey.Config{Caller: caller, Schema: t.name, Logger: t.log})
		if err != nil {
			return nil, err
		}
		return keys.Handle(func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				return err
			}
			location, response, err := place(r.Context(), tx, body)
			if err == nil {
				respond(w, http.StatusCreated, location, response)
			}
			return err
		}), nil
	},
}

func respond(w http.ResponseWriter, status int, location string, body []byte) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Location", location)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client checks what it got
}

func orderPath(number int) string { return "/orders/" + strconv.Itoa(number) }

// post times the first request for each event or, if there are repeats, those.
func post(a api, name string, shape shape, repeats int) *side {
	return &side{name: a.name + ", " + name, settings: []string{httpSettings, a.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.shop(ctx, a.sender, shape)
		if err != nil {
			return nil, err
		}
		handler, err := a.serve(ctx, t, func(ctx context.Context, tx pgx.Tx, body []byte) (string, []byte, error) {
			n := numberOf(body)
			if _, err := tx.Exec(ctx, placeOrder, n, w.accounts[n]); err != nil {
				return "", nil, err
			}
			e := event{id: w.id(n), topic: w.topicNames[0], key: strconv.Itoa(n), payload: body, headers: w.metadata}
			return orderPath(n), body, a.sender.add(ctx, t, tx, e)
		})
		if err != nil {
			return nil, err
		}
		server := httptest.NewServer(handler)
		defer server.Close()
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writers}}
		defer client.CloseIdleConnections()

		if repeats > 0 {
			err := w.inParallel(ctx, writers, func(ctx context.Context, e event) error { return postOrder(ctx, client, server.URL, e, false) })
			if err != nil {
				return nil, err
			}
		}
		if err := t.settle(ctx); err != nil {
			return nil, err
		}
		passes := max(repeats, 1)
		m := t.meter(max(passes*w.events/10, 1), passes*w.events)
		for range passes {
			err := w.inParallel(ctx, writers, func(ctx context.Context, e event) error {
				defer m.add(1)
				return postOrder(ctx, client, server.URL, e, repeats > 0)
			})
			if err != nil {
				return nil, err
			}
		}
		got, err := m.wait(ctx)
		if err != nil {
			return nil, err
		}
		// An order's id is its key, so a request that ran twice has failed by now.
		if err := t.expect(ctx, w.events, `SELECT count(*) FROM orders`); err != nil {
			return nil, err
		}
		return got, t.expect(ctx, w.events, `SELECT count(*) FROM `+a.sender.table)
	}}
}

// postOrder fails unless the answer is the order's own, and is a replay or not as expected.
func postOrder(ctx context.Context, client *http.Client, url string, e event, replay bool) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/orders", bytes.NewReader(e.payload))
	if err != nil {
		return err
	}
	req.Header.Set(accountHeader, e.key)
	req.Header.Set(httpkey.Header, e.id)
	res, err := client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	body := bytes.NewBuffer(make([]byte, 0, len(e.payload)+bytes.MinRead))
	if _, err := body.ReadFrom(res.Body); err != nil {
		return err
	}
	replayed := res.Header.Get(httpkey.ReplayedHeader) != ""
	if res.StatusCode != http.StatusCreated || res.Header.Get("Location") != orderPath(e.number) || replayed != replay || !bytes.Equal(body.Bytes(), e.payload) {
		return fmt.Errorf("the answer is %s, replayed %t: %.200q", res.Status, replayed, body)
	}
	return nil
}
