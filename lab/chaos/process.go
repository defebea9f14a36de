//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/lab/chaos/proxy"
)

// process is a child, which reaches PostgreSQL through a proxy of its own. A fault
// must hold its name before it starts, stops or signals it.
type process struct {
	part
	proxy *proxy.Proxy
	log   *os.File
	fail  func(error)

	cmd    *exec.Cmd
	exited chan struct{}
	ending atomic.Bool
}

func (p *process) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, "child")
	cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1")
	cmd.Stderr = p.log
	// In a group of its own, a frozen child is hung up on if this process dies.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	p.ending.Store(false)
	go func() {
		defer close(exited)
		if err := cmd.Wait(); !p.ending.Load() {
			p.fail(fmt.Errorf("%s ended by itself (%v); see %s", p.Name, err, p.log.Name())) //nolint:errorlint // it may be nil
		}
	}()
	p.Seed++
	return json.NewEncoder(input).Encode(p.part)
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) } // fails only if it has ended

// stop ends the process, and fails the run if that takes a minute.
func (p *process) stop(s syscall.Signal) {
	if p.cmd == nil {
		return
	}
	p.ending.Store(true)
	p.signal(s)
	select {
	case <-p.exited:
	case <-time.After(time.Minute):
		p.fail(fmt.Errorf("%s did not shut down; its goroutines are in %s", p.Name, p.log.Name()))
		p.signal(syscall.SIGQUIT)
		<-p.exited
	}
}
