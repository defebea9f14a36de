package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
)

// adminPages are addresses of the dashboard, and text that each must show.
var adminPages = []struct{ name, query, want string }{
	{"overview", "?", "No relay is running"},
	{"parked", "?view=parked", "topic is missing"},
	{"parked-event", "?view=parked-event&id=1", "topic is missing"},
	{"dead-letters", "?view=dead-letters", "card declined"},
	{"dead-letters-filtered", "?view=dead-letters&error=absent", "No dead letter matches"},
	{"dead-letter", "?view=dead-letter&id=1", "card declined"},
	{"confirm-discard", "?view=discard-dead-letters", "dead letters?"},
	{"sagas", "?view=sagas", "checkout"},
	{"saga", "?view=saga&name=checkout&id=order-1", "Timeline"},
	{"search-key", "?view=search&q=order-1", "card declined"},
	{"search-old-id", "?view=search&q=event-800", "In the outbox"},
}

const slowest unit = "ms slowest"

const adminUser = "bench"

func init() {
	g := group{name: "admin", rank: 78, optional: true}
	add := func(name string, prepare func(*trial, *admin.Admin) (call, error)) {
		g.measures = append(g.measures, measure{name, slowest, amidCrowd(name, prepare), nil, atMost(200)})
	}
	add("status", callStatus)
	add("scrape", callScrape)
	for _, page := range adminPages {
		add("page/"+page.name, func(t *trial, a *admin.Admin) (call, error) {
			password := rand.Text()
			pages, err := dashboard.New(a, dashboard.Config{Auth: dashboard.BasicAuth(adminUser, password)})
			if err != nil {
				return nil, err
			}
			server := httptest.NewServer(pages)
			t.cleanup(func() error {
				server.Close()
				return nil
			})
			return func(ctx context.Context) error { return fetch(ctx, server, password, page.query, page.want) }, nil
		})
	}
	register(g)
}

const (
	retainedEvents = 10_000_000
	pendingEvents  = 1_000_000
)

type call func(context.Context) error

func amidCrowd(name string, prepare func(*trial, *admin.Admin) (call, error)) *side {
	settings := "Admin: the slowest of 5 calls, the first on a new connection. There are 10 million events retained, 1 million pending and " +
		"not vacuumed, 100,000 dead letters, 10,000 parked events, 100,000 sagas and 1 million claims. The log is loaded as an unlogged table."
	return &side{name: name, settings: []string{settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		if err := t.crowd(ctx); err != nil {
			return nil, err
		}
		t.pool.Reset()
		a, err := admin.New(t.pool, admin.Config{Schema: t.name})
		if err != nil {
			return nil, err
		}
		do, err := prepare(t, a)
		got := figures{}
		for i := 0; i < 5 && err == nil; i++ {
			began := time.Now()
			err = do(ctx)
			got[slowest] = max(got[slowest], time.Since(began).Seconds()*1000)
		}
		return got, err
	}}
}

func callStatus(t *trial, a *admin.Admin) (call, error) {
	return func(ctx context.Context) error {
		status, err := a.Status(ctx)
		if want := int64(t.size(pendingEvents)); err == nil && status.Outbox.Pending != want {
			return fmt.Errorf("counted %d pending where %d were expected", status.Outbox.Pending, want)
		}
		return err
	}, nil
}

func callScrape(t *trial, _ *admin.Admin) (call, error) {
	registry, err := t.exportMetrics()
	return func(context.Context) error {
		families, err := registry.Gather()
		if err == nil && !slices.ContainsFunc(families, func(f *dto.MetricFamily) bool { return strings.Contains(f.GetName(), "pending") }) {
			return errors.New("the backlog was not reported")
		}
		return err
	}, err
}

func fetch(ctx context.Context, server *httptest.Server, password, query, want string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/"+query, nil)
	if err != nil {
		return err
	}
	req.SetBasicAuth(adminUser, password)
	resp, err := server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || !strings.Contains(string(body), want)) {
		return fmt.Errorf("got %s, and the page should have %q", resp.Status, want)
	}
	return err
}

// crowd gives the trial full tables, with events 10 ms apart.
func (t *trial) crowd(ctx context.Context) error {
	const payload = `convert_to(repeat('x', 256), 'UTF8')`
	const added = `'2027-01-01'::timestamptz + n * interval '10 ms'`
	fill := func(table, columns string, from, to int) error {
		return t.exec(ctx, `INSERT INTO `+table+` `+columns+` FROM generate_series($1::bigint, $2::bigint) n`, from, to)
	}
	keep := func(table, columns string, rows int) error {
		return t.keep(ctx, "admin_"+table, table, func() error {
			return errors.Join(fill(table, columns, 1, t.size(rows)), t.settle(ctx, table))
		})
	}
	retained := t.size(retainedEvents)
	return errors.Join(
		t.exec(ctx, `DROP VIEW outbox_pending; DROP FUNCTION sagas_lock, saga_lock`), // they would stop the tables being swapped
		t.keep(ctx, "admin_outbox", "outbox", func() error {
			const event = `SELECT n, ` + added + `, 'event-' || n, 'orders', 'order-' || n / 4, '', ` + payload
			return errors.Join(
				t.exec(ctx, `ALTER TABLE outbox SET UNLOGGED, SET (autovacuum_enabled = false)`),
				fill("outbox", event, 1, retained), t.settle(ctx, "outbox"), fill("outbox", event, retained+1, retained+t.size(pendingEvents)))
		}),
		t.exec(ctx, `UPDATE outbox_cursor SET high = $1`, retained),
		keep("outbox_parked", `SELECT n, now(), 'parked-' || n, 'invoices', 'order-' || n, '', `+payload+`, now(), 3, 'the topic is missing', now()`, 10_000),
		keep("inbox", `(failed_at, attempts, vouched, reached, lane, consumer, handler, topic, event_id, key, error, uuid, headers, payload)
			SELECT now(), 15, true, true, decode(md5(n::text), 'hex'), 'service-' || n % 4, 'charge', 'orders', 'dead-' || n, 'order-' || n,
				'charge order-' || n || ': the provider answered 402: card declined', '', '', `+payload, 100_000),
		keep("processed_events", `SELECT 'service-' || n % 4, 'event-' || n, 'charge', `+added+`, now(), now() + interval '14 days'`, 1_000_000),
		keep("sagas", `SELECT now(), now() - n * interval '1 ms', NULL, NULL, 1, 'order-' || n, 'checkout', 'completed', '',
			'{"steps":["reserve"],"finished":true,"history":[{"kind":"started"},{"kind":"done","step":"reserve"}]}', '{}'`, 100_000))
}
