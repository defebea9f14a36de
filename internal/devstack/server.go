package devstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const startTimeout = 2 * time.Minute

// janitorScript is told the server's pid on its input, which ends when this
// process closes it or dies. A deferred call would not survive a test's
// timeout, a panic or SIGKILL.
const janitorScript = `
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
	kill -"$2" "$pid"
	for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 "$pid" || break; sleep 1; done
fi
rm -rf "$1"
`

// server is a child process that can be stopped and started again on the same
// temporary directory.
type server struct {
	name  string
	dir   string
	abort syscall.Signal // ends the process at once, along with its children

	janitor   *exec.Cmd
	toJanitor io.WriteCloser

	mu      sync.Mutex
	closed  bool
	process *os.Process   // nil when stopped
	exited  chan struct{} // closed once process has ended
}

func newServer(name string, abort syscall.Signal) (*server, error) {
	dir, err := os.MkdirTemp("", "millrace-"+strings.ToLower(name)+"-")
	if err != nil {
		return nil, fmt.Errorf("make a directory for %s (set TMPDIR to choose where): %w", name, err)
	}
	s := &server{name: name, dir: dir, abort: abort}
	s.janitor = exec.Command("sh", "-c", janitorScript, "millrace-janitor", dir, strconv.Itoa(int(abort)))
	detach(s.janitor, nil)
	if s.toJanitor, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the shell that cleans up after %s: %w", name, err), os.Remove(dir))
	}
	return s, nil
}

// start runs cmd and returns once ready succeeds.
func (s *server) start(ctx context.Context, cmd *exec.Cmd, ready func(context.Context) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return fmt.Errorf("start %s: it is closed", s.name)
	}
	if s.process != nil {
		return fmt.Errorf("start %s: it is already running", s.name)
	}

	logPath := filepath.Join(s.dir, "server.log")
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("start %s: %w", s.name, err)
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", s.name, err)
	}
	fmt.Fprintln(s.toJanitor, cmd.Process.Pid)
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	go func() {
		_ = cmd.Wait() // the log says more than the exit status
		fmt.Fprintln(s.toJanitor)
		close(exited)
		cancel()
	}()

	for {
		if err = ready(ctx); err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
		}
		select {
		case <-exited:
			err = errors.New("it exited")
		default:
			err = errors.Join(ctx.Err(), err)
		}
		s.kill()
		output, _ := os.ReadFile(logPath)
		return fmt.Errorf("start %s: %w\n%s", s.name, err, tail(output))
	}
}

// stop signals the process and waits for it, aborting it if ctx ends first.
func (s *server) stop(ctx context.Context, signal syscall.Signal) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		return nil
	}
	defer s.kill()
	_ = s.process.Signal(signal) // fails only if it has already ended
	select {
	case <-s.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("stop %s: %w", s.name, ctx.Err())
	}
}

func (s *server) kill() {
	_ = s.process.Signal(s.abort)
	<-s.exited
	s.process = nil
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	if s.process != nil {
		s.kill()
	}
	_ = s.toJanitor.Close()
	_ = s.janitor.Wait()
}

// tail returns the end of a program's output, where it says why it failed.
func tail(output []byte) string {
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}

// freePorts stays below the range that the kernel hands to outgoing
// connections, so that none of them takes a port during a restart.
func freePorts(n int) (ports []int, err error) {
	for range 100 {
		port := 15000 + rand.IntN(17000)
		var listener net.Listener
		if listener, err = net.Listen("tcp", loopback(port)); err != nil {
			continue
		}
		defer listener.Close() // held until the end, so that the ports differ
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("find a free port: %w", err)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
