// Package proxy passes TCP connections along on loopback, and breaks them on request.
package proxy

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy stands between clients and one server.
type Proxy struct {
	listener net.Listener
	target   atomic.Pointer[string]
	// flow is held for writing during a stall.
	flow  sync.RWMutex
	links sync.Map // of clients' connections to the server's
	trap  atomic.Pointer[trap]
	delay atomic.Pointer[Delay]
}

type trap struct {
	answer []byte
	sprung chan struct{}
}

// Start listens on a free port. The target may be given later, with Retarget.
func Start(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener}
	p.Retarget(target)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.link(client)
		}
	}()
	return p, nil
}

// Address is where clients connect.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Retarget sends new connections to another server.
func (p *Proxy) Retarget(target string) { p.target.Store(&target) }

// Cut closes every connection. What was held back by a stall never arrives.
func (p *Proxy) Cut() {
	for client, server := range p.links.Range {
		client.(net.Conn).Close()
		server.(net.Conn).Close()
	}
}

// Stall holds back all bytes, in both directions, until resume is called.
func (p *Proxy) Stall() (resume func()) {
	p.flow.Lock()
	return p.flow.Unlock
}

// LoseAnswer drops the next answer that contains the bytes, along with its
// connection. It reports whether there was one in time.
func (p *Proxy) LoseAnswer(containing []byte, within time.Duration) bool {
	t := &trap{containing, make(chan struct{})}
	p.trap.Store(t)
	select {
	case <-t.sprung:
		return true
	case <-time.After(within):
		return !p.trap.CompareAndSwap(t, nil)
	}
}

// Delay holds back the first request that contains some bytes, on any of the proxies that it is set on.
type Delay struct {
	containing []byte
	taken      atomic.Bool
	// Caught is closed once a request is held.
	Caught   chan struct{}
	released chan struct{}
}

// DelayRequest sets a Delay. The request goes on to the server at Release, even if its client has gone.
func DelayRequest(containing []byte, proxies ...*Proxy) *Delay {
	d := &Delay{containing: containing, Caught: make(chan struct{}), released: make(chan struct{})}
	for _, p := range proxies {
		p.delay.Store(d)
	}
	return d
}

// Release must be called once.
func (d *Delay) Release() {
	d.taken.Store(true)
	close(d.released)
}

func (d *Delay) hold(request []byte) {
	if d != nil && !d.taken.Load() && bytes.Contains(request, d.containing) && d.taken.CompareAndSwap(false, true) {
		close(d.Caught)
		<-d.released
	}
}

// Close stops listening and cuts every connection.
func (p *Proxy) Close() {
	p.listener.Close()
	p.Cut()
}

func (p *Proxy) link(client net.Conn) {
	server, err := net.Dial("tcp", *p.target.Load())
	if err != nil {
		client.Close()
		return
	}
	p.links.Store(client, server)
	defer p.links.Delete(client)
	go p.pass(server, client, false)
	p.pass(client, server, true)
}

func (p *Proxy) pass(to, from net.Conn, answers bool) {
	defer to.Close()
	defer from.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		p.flow.RLock()
		p.flow.RUnlock() //nolint:staticcheck // it only waits out a stall
		if err != nil {
			return
		}
		if t := p.trap.Load(); answers && t != nil && bytes.Contains(buffer[:n], t.answer) && p.trap.CompareAndSwap(t, nil) {
			close(t.sprung)
			return
		}
		if !answers {
			p.delay.Load().hold(buffer[:n])
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
