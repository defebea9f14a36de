package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	// patience is how long the demo waits when nothing moves. It allows for a few rebalances.
	patience = 2 * time.Minute
	// underWay bounds the unfinished orders, so that none times out in a queue.
	underWay = 100
	// ordersPerKill paces chaos by progress, so that each kill hits a busy shop.
	ordersPerKill = 100
)

// tally is how far the shop has come.
type tally struct {
	confirmed, outOfStock, refused, declined, timedOut, pending int
	// unsettled counts what follows from an order's end and has yet to happen.
	unsettled int
}

func (t tally) ended() int { return t.confirmed + t.outOfStock + t.refused + t.declined + t.timedOut }

func (d *demo) count(ctx context.Context) (t tally, err error) {
	err = d.box.Pool.QueryRow(ctx, `SELECT count(*) FILTER (WHERE status = 'confirmed'), count(*) FILTER (WHERE reason LIKE 'out of stock%'),
			count(*) FILTER (WHERE reason = 'refused in review'),
			count(*) FILTER (WHERE reason = 'card declined'), count(*) FILTER (WHERE reason = 'timed out'), count(*) FILTER (WHERE status = 'pending'),
			greatest(count(*) - (SELECT count(*) FROM notifications), 0)
				+ (SELECT count(*) FROM stock WHERE reserved > 0) + (SELECT count(*) FROM outbox_pending)
		FROM orders`).Scan(&t.confirmed, &t.outOfStock, &t.refused, &t.declined, &t.timedOut, &t.pending, &t.unsettled)
	return t, err
}

// rush places the crowd's orders, and returns once the shop is quiet or has stalled.
func (d *demo) rush(ctx context.Context) error {
	title := fmt.Sprintf("%d more orders, with one request and one event in five sent twice", d.Orders)
	if d.Chaos {
		title += ", while processes are killed"
	}
	heading(d.out, title)
	fmt.Fprintln(d.out)

	var pending atomic.Int64
	total := d.Orders + int(d.shoppers.placed.Load())
	var allPlaced atomic.Bool
	work, ctx := errgroup.WithContext(ctx)
	placing, stopPlacing := context.WithCancel(ctx)
	defer stopPlacing()
	work.Go(func() error {
		defer allPlaced.Store(true)
		if err := d.placeAll(placing, &pending); placing.Err() == nil {
			return err
		}
		return nil
	})
	work.Go(func() error {
		defer stopPlacing()
		bar := newProgress(d.out, total)
		defer bar.close()
		var last tally
		for moved := time.Now(); time.Since(moved) < patience && pause.For(ctx, 50*time.Millisecond); {
			done := allPlaced.Load()
			t, err := d.count(ctx)
			if err != nil {
				return err
			}
			if pending.Store(int64(t.pending)); t != last {
				last, moved = t, time.Now()
			}
			if bar.show(t, d.kills()); done && t.pending+t.unsettled == 0 {
				return nil
			}
		}
		if ctx.Err() == nil {
			fmt.Fprintf(d.out, "\n  Nothing has moved for %v, so the audit sees unfinished work.\n", patience)
		}
		return ctx.Err()
	})
	return work.Wait()
}

func (d *demo) placeAll(ctx context.Context, pending *atomic.Int64) error {
	crowd, ctx := errgroup.WithContext(ctx)
	crowd.SetLimit(shoppersAtOnce)
	kills := max(len(parts), d.Orders/ordersPerKill)
	for n := 1; n <= d.Orders && ctx.Err() == nil; n++ {
		for pending.Load() >= underWay && ctx.Err() == nil {
			pause.For(ctx, 10*time.Millisecond)
		}
		crowd.Go(func() error {
			times := 1
			if n%5 == 0 {
				times = 2
			}
			_, err := d.shoppers.place(ctx, basket(n), times)
			return err
		})
		for d.Chaos && d.kills() < n*kills/d.Orders && pause.For(ctx, rand.N(50*time.Millisecond)) {
			d.processes.killOne(ctx)
		}
	}
	return crowd.Wait()
}

func (d *demo) kills() int {
	if d.processes == nil {
		return 0
	}
	return int(d.processes.kills.Load())
}
