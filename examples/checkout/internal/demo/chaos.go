package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"time"
)

// PartVariable names, if it is set, the one part that this process is to run.
const PartVariable = "CHECKOUT_PART"

// RunPart runs a part for the demo that started this process. The settings come on
// its input, which ends when the demo wants it to stop or has itself been killed.
func RunPart(part string) error {
	signal.Ignore(os.Interrupt) // Ctrl-C reaches the demo too
	var s shop
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return fmt.Errorf("%s: read the settings: %w", part, err)
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return s.run(ctx, part, listener)
}

// processes runs each part as a child, and kills one on request.
type processes struct {
	shop shop
	self string
	// socket stays open here, so that the shop keeps its address when orders dies.
	socket *os.File
	doom   map[string]chan struct{}
	// round is the parts that have yet to be killed before any is killed again.
	round []int
	kills atomic.Int64
}

func newProcesses(s shop, listener net.Listener) (_ *processes, err error) {
	p := &processes{shop: s, doom: map[string]chan struct{}{}}
	for _, part := range parts {
		p.doom[part] = make(chan struct{})
	}
	if p.self, err = os.Executable(); err == nil {
		p.socket, err = listener.(*net.TCPListener).File()
	}
	return p, err
}

// killOne must not be called concurrently.
func (p *processes) killOne(ctx context.Context) {
	if len(p.round) == 0 {
		p.round = rand.Perm(len(parts))
	}
	select {
	case p.doom[parts[p.round[0]]] <- struct{}{}:
		p.round = p.round[1:]
		p.kills.Add(1)
	case <-ctx.Done():
	}
}

func (p *processes) keepRunning(ctx context.Context, part string) error {
	for ctx.Err() == nil {
		if err := p.runOnce(ctx, part); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// runOnce returns nil if the part was killed, and an error if it ended by itself.
func (p *processes) runOnce(ctx context.Context, part string) error {
	cmd := exec.CommandContext(ctx, p.self) //nolint:gosec // this very program
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = append(os.Environ(), PartVariable+"="+part), os.Stderr, []*os.File{p.socket}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = input.Close, 5*time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = json.NewEncoder(input).Encode(p.shop) // fails only if the child has exited
	var status error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		status = cmd.Wait()
	}()

	// It is spared until it has had time to take over from the last: kfake waits out
	// the whole rebalance timeout for a consumer that dies while it is joining its group.
	var doom chan struct{}
	for joined := time.After(p.shop.SessionTimeout + 2*time.Second); ; {
		select {
		case <-joined:
			doom = p.doom[part]
		case <-doom:
			err := cmd.Process.Kill()
			<-exited
			return err
		case <-exited:
			return errors.Join(fmt.Errorf("the process of %s ended by itself", part), status)
		}
	}
}
