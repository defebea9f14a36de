package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/outbox"
)

// shoppers are the API's clients.
type shoppers struct {
	url    string
	client *http.Client
	// placed counts orders, and replayed the answers that came from storage.
	placed, replayed atomic.Int64
}

const shoppersAtOnce = 8

func newShoppers(addr net.Addr) *shoppers {
	return &shoppers{url: "http://" + addr.String(), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: shoppersAtOnce}}}
}

// basket returns the nth order of the crowd. Its lines come in any order, and a third
// of the baskets want one of the few teapots. One in 25 is large enough for a review.
func basket(n int) orders.Request {
	req := orders.Request{Card: goodCard}
	switch {
	case n%250 == 20:
		req.Card = slowCard
	case n%10 == 3:
		req.Card = declinedCard
	}
	for _, i := range rand.Perm(4)[:1+rand.N(3)] {
		req.Lines = append(req.Lines, contract.Line{Product: []string{"tea", "coffee", "honey", "mug"}[i], Quantity: 1 + rand.N(3)})
	}
	if n%25 == 7 {
		req.Lines = []contract.Line{{Product: "mug", Quantity: 50 + n%2*20}} // approved and refused in turn
	} else if rand.N(3) == 0 {
		req.Lines[rand.N(len(req.Lines))] = contract.Line{Product: "teapot", Quantity: 1}
	}
	return req
}

// place places one order, and sends the request the given number of times.
func (s *shoppers) place(ctx context.Context, req orders.Request, times int) (first orders.View, _ error) {
	body, err := json.Marshal(req)
	if err != nil {
		return first, err
	}
	key := outbox.NewID()
	for i := range times {
		view, err := backoff.Retry(ctx, func() (orders.View, error) { return s.post(ctx, key, body) },
			backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(patience))
		switch {
		case err != nil:
			return first, fmt.Errorf("place an order: %w", err)
		case i == 0:
			first = view
		case view.ID != first.ID:
			return first, fmt.Errorf("one Idempotency-Key made two orders, %s and %s", first.ID, view.ID)
		}
	}
	s.placed.Add(1)
	return first, nil
}

func (s *shoppers) post(ctx context.Context, key string, body []byte) (view orders.View, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience/4)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/orders", bytes.NewReader(body))
	if err != nil {
		return view, backoff.Permanent(err)
	}
	req.Header.Set(httpkey.Header, key)
	res, err := s.client.Do(req)
	if err != nil {
		return view, err
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil {
		return view, err
	}
	if res.StatusCode != http.StatusAccepted {
		if err = fmt.Errorf("%s: %s", res.Status, answer); res.Header.Get("Retry-After") == "" {
			err = backoff.Permanent(err)
		}
		return view, err
	}
	if res.Header.Get(httpkey.ReplayedHeader) != "" {
		s.replayed.Add(1)
	}
	err = json.Unmarshal(answer, &view)
	return view, backoff.Permanent(err)
}
