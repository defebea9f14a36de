package main

import (
	"context"
	"database/sql"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// connect returns a pool on the trial's schema that counts its round trips.
func (t *trial) connect(ctx context.Context, databaseURL string) (*pgxpool.Pool, error) {
	return t.connectSized(ctx, databaseURL, poolSize)
}

func (t *trial) connectSized(ctx context.Context, databaseURL string, size int32) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = size
	cfg.ConnConfig.RuntimeParams["search_path"] = t.name
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &countedConn{Conn: conn, trips: &t.trips}, nil
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error {
		pool.Close()
		return nil
	})
	return pool, nil
}

// onDefaultPool runs a side on the pool that pgx makes on a machine of up to 4 cores.
func onDefaultPool(s *side) *side {
	return s.onPool(", pool of 4", func(ctx context.Context, t *trial) (*pgxpool.Pool, error) {
		return t.connectSized(ctx, t.stack.postgres.URL, 4)
	})
}

// awayFromDatabase runs a side with a millisecond added to each round trip to PostgreSQL.
func awayFromDatabase(s *side) *side {
	return s.onPool(", 1 ms away", func(ctx context.Context, t *trial) (*pgxpool.Pool, error) {
		return t.distantPool(ctx, time.Millisecond)
	})
}

func (s *side) onPool(suffix string, connect func(context.Context, *trial) (*pgxpool.Pool, error)) *side {
	changed := *s
	changed.name += suffix
	changed.run = func(ctx context.Context, t *trial) (_ figures, err error) {
		if t.pool, err = connect(ctx, t); err != nil {
			return nil, err
		}
		return s.run(ctx, t)
	}
	return &changed
}

// warm opens the pool's connections ahead of the timed part; fewer of them in a tiny run.
func (t *trial) warm(ctx context.Context, pool *pgxpool.Pool) error {
	free := float64(pool.Stat().MaxConns() - pool.Stat().AcquiredConns())
	for range int(free * min(1, t.stack.scale*20)) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

// stdDB returns database/sql on the settings of pool.
func (t *trial) stdDB(pool *pgxpool.Pool) *sql.DB {
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	t.cleanup(db.Close)
	return db
}

// countedConn counts a round trip for each answer that follows a write.
type countedConn struct {
	net.Conn
	trips *atomic.Int64
	asked atomic.Bool
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(p)
}

func (c *countedConn) Read(p []byte) (int, error) {
	if c.asked.Swap(false) {
		c.trips.Add(1)
	}
	return c.Conn.Read(p)
}
