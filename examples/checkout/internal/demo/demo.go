// Package demo is the scaffolding around the shop's services: it starts them, plays
// the customers, the staff and the card gateway, injects faults, and audits the result.
package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/examples/checkout/services/inventory"
	"github.com/millrace-go/millrace/examples/checkout/services/notifications"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/examples/checkout/services/payments"
	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/internal/devstack"
)

// Options are the command's flags.
type Options struct {
	Orders       int
	Chaos, Serve bool
	Listen       string

	// beforeAudit lets a test spoil the tables.
	beforeAudit func(context.Context, *demo)
}

type demo struct {
	Options
	box            *sandbox.Sandbox
	out            io.Writer
	shoppers       *shoppers
	dashboardToken string
	// processes is nil without chaos.
	processes *processes
}

// Run runs the demo, and fails if the audit finds a mismatch.
func Run(ctx context.Context, out io.Writer, opts Options) error {
	listener, err := net.Listen("tcp", opts.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	box, err := sandbox.Open(ctx, "checkout", contract.InventoryCommands, contract.PaymentCommands, contract.OrderReplies, contract.OrderEvents)
	if err != nil {
		return err
	}
	defer box.Close()
	d := &demo{Options: opts, box: box, out: out, shoppers: newShoppers(listener.Addr()), dashboardToken: rand.Text()}
	if err := d.stockShelves(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, box)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	shop := d.shop()
	run := func(ctx context.Context, part string) error { return shop.run(ctx, part, listener) }
	where := "in this process"
	if opts.Chaos {
		if d.processes, err = newProcesses(shop, listener); err != nil {
			return err
		}
		defer d.processes.socket.Close()
		run, where = d.processes.keepRunning, "each in a process of its own"
	}
	fmt.Fprintf(out, "Services:   orders, inventory, payments, notifications and the relay, %s\n", where)
	for _, part := range parts {
		running.Go(func() error { return run(ctx, part) })
	}
	running.Go(func() error { return d.review(ctx) })
	running.Go(func() error {
		err := d.play(ctx)
		if d.shoppers.client.CloseIdleConnections(); err == nil {
			stop()
		}
		return err
	})
	return running.Wait()
}

// shop has times that are short enough to watch.
func (d *demo) shop() shop {
	s := shop{Address: d.box.Address, ChargeTimeout: 2 * time.Second, SessionTimeout: 10 * time.Second, Chaos: d.Chaos, Serve: d.Serve}
	s.DashboardToken = d.dashboardToken
	if d.Chaos {
		// The second is the least that a broker takes by default.
		s.ChargeTimeout, s.SessionTimeout = 4*time.Second, 6*time.Second
		if len(devstack.EnvBrokers()) == 0 {
			s.SessionTimeout = 1500 * time.Millisecond
		}
	}
	return s
}

// teapots are too few for the crowd, and for the largest order that can be placed.
func (d *demo) teapots() int { return min(1+d.Orders/5, 999) }

func (d *demo) stockShelves(ctx context.Context) error {
	for _, tables := range []string{orders.Tables, inventory.Tables, payments.Tables, notifications.Tables, gatewayTables} {
		if _, err := d.box.Pool.Exec(ctx, tables); err != nil {
			return err
		}
	}
	plenty := 1000 + 10*d.Orders
	_, err := d.box.Pool.Exec(ctx, `
		WITH shelf (product, cents, units) AS (
			VALUES ('tea', 650, $1::int), ('coffee', 900, $1), ('honey', 725, $1), ('mug', 1200, $1), ('teapot', 3400, $2::int)
		), priced AS (INSERT INTO prices SELECT product, cents FROM shelf)
		INSERT INTO stock (product, received, free) SELECT product, units, units FROM shelf`, plenty, d.teapots())
	return err
}

func (d *demo) play(ctx context.Context) error {
	if err := d.showFates(ctx); err != nil {
		return err
	}
	if err := d.rush(ctx); err != nil {
		return err
	}
	if d.beforeAudit != nil {
		d.beforeAudit(ctx, d)
	}
	if err := d.report(ctx); err != nil || !d.Serve {
		return err
	}
	fmt.Fprintf(d.out, invitation, d.shoppers.url, d.dashboardToken)
	<-ctx.Done()
	return nil
}

const invitation = `
The shop is open until Ctrl-C. Place an order, repeat it, and follow its Location:

  curl -i %[1]s/orders -H 'Idempotency-Key: first' \
    -d '{"lines":[{"product":"tea","quantity":2}],"card":"visa"}'
  curl %[1]s/orders/ID

Products: tea, coffee, honey, mug, teapot. Cards: declined, slow, and any other, which pays.
An order over $500 is reviewed, and refused if it is over $800.

The dashboard is at %[1]s/millrace?token=%[2]s
`
