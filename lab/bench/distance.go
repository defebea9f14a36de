package main

import (
	"context"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kfake"
)

// distant runs a side with a delay to both its database and its broker.
func distant(s *side, delay time.Duration) *side {
	settings := append(slices.Clone(s.settings), "Away: behind loopback proxies that delay each request. The broker is always kfake.")
	return &side{name: s.name + ", " + delay.String() + " away", settings: settings, run: func(ctx context.Context, t *trial) (_ figures, err error) {
		if t.pool, err = t.distantPool(ctx, delay); err != nil {
			return nil, err
		}
		err = t.startFakeBroker(kfake.ListenFn(func(network, address string) (net.Listener, error) {
			listener, err := net.Listen(network, address)
			if err != nil {
				return nil, err
			}
			proxy, err := t.proxy(ctx, listener.Addr().String(), delay)
			return advertised{listener, proxy}, err
		}))
		if err != nil {
			return nil, err
		}
		return s.run(ctx, t)
	}}
}

// advertised has kfake send its clients to a proxy.
type advertised struct {
	net.Listener
	address net.Addr
}

func (a advertised) Addr() net.Addr { return a.address }

func (t *trial) distantPool(ctx context.Context, delay time.Duration) (*pgxpool.Pool, error) {
	address, err := url.Parse(t.stack.postgres.URL)
	if err != nil {
		return nil, err
	}
	proxy, err := t.proxy(ctx, address.Host, delay)
	if err != nil {
		return nil, err
	}
	address.Host = proxy.String()
	return t.connect(ctx, address.String())
}

// proxy returns a loopback address that adds delay to each round trip to a server.
func (t *trial) proxy(ctx context.Context, server string, delay time.Duration) (net.Addr, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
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
	return listener.Addr(), nil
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
