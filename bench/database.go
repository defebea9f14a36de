package main

import (
	"context"
	"database/sql"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// connect returns a pool on the trial's schema that counts its round trips.
func (t *trial) connect(ctx context.Context, databaseURL string) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = poolSize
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

// warm opens the pool's connections ahead of the timed part; fewer of them in a tiny run.
func (t *trial) warm(ctx context.Context, pool *pgxpool.Pool) error {
	free := float64(poolSize - pool.Stat().AcquiredConns())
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

// distantPool returns a pool behind a loopback proxy that adds delay to each round trip.
func (t *trial) distantPool(ctx context.Context, delay time.Duration) (*pgxpool.Pool, error) {
	address, err := url.Parse(t.stack.postgres.URL)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := address.Host
	t.background(ctx, func(ctx context.Context) error {
		var links sync.WaitGroup
		defer links.Wait()
		context.AfterFunc(ctx, func() { listener.Close() })
		for {
			client, err := listener.Accept()
			if err != nil {
				return err
			}
			links.Go(func() { link(ctx, client, server, delay) })
		}
	})
	address.Host = listener.Addr().String()
	return t.connect(ctx, address.String())
}

// link delays requests only: timers are too coarse for half of the delay each way.
// The client learns of any error from its closed connection.
func link(ctx context.Context, client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	var answers sync.WaitGroup
	answers.Go(func() {
		_, _ = io.Copy(client, server)
		client.Close()
	})
	for request := make([]byte, 256<<10); err == nil; {
		var n int
		if n, err = client.Read(request); err == nil {
			time.Sleep(delay)
			_, err = server.Write(request[:n])
		}
	}
	server.Close()
	answers.Wait()
}
