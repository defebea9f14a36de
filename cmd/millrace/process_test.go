package main

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

// With this variable set, the test binary is the command, so that tests see
// real signals and exit codes without compiling it again.
const actAsCommand = "ACT_AS_MILLRACE"

const patience = time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(actAsCommand) != "" {
		main()
	}
	testenv.Main(m)
}

// process is a run of the command.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Contains(c, o.String(), text)
	}, patience, 10*time.Millisecond)
}

// start runs the command. Of the variables it reads, it gets only those in env.
func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KAFKA_") || strings.HasPrefix(variable, "DATABASE_URL=") ||
			strings.HasPrefix(variable, "MILLRACE_SCHEMA=")
	})
	p := &process{cmd: exec.CommandContext(t.Context(), self, args...), exited: make(chan struct{})}
	p.cmd.Env = slices.Concat(inherited, env, []string{actAsCommand + "=1", "GORACE=atexit_sleep_ms=0"})
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		<-p.exited
		if t.Failed() {
			t.Logf("millrace %q:\n%s", args, &p.stderr)
		}
	})
	return p
}

func (p *process) requireExit(t *testing.T, code int) *process {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		t.Fatal("the command did not exit")
	}
	require.Equal(t, code, p.cmd.ProcessState.ExitCode())
	return p
}

func (p *process) stop(t *testing.T, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(signal))
	p.requireExit(t, 0)
}
