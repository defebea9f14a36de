//go:build unix

package tutorial

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// patience is for an effect to show, and buildPatience for commands, which may compile from nothing.
	patience      = time.Minute
	buildPatience = 8 * time.Minute
	// finished is what the shell prints, with a status, when it has run a block.
	finished = "block finished: "
)

// shell is a reader's terminal.
type shell struct {
	t        *testing.T
	input    io.Writer
	statuses chan string

	mu     sync.Mutex
	screen strings.Builder
}

func startShell(t *testing.T, dir string, env []string) *shell {
	output, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	bash := exec.Command("bash")
	bash.Dir, bash.Env, bash.Stdout, bash.Stderr = dir, env, writer, writer
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := bash.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, bash.Start())

	sh := &shell{t: t, input: input, statuses: make(chan string, 1)}
	var reading sync.WaitGroup
	reading.Go(func() { sh.read(output) })
	t.Cleanup(func() {
		_ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) // the shell, and the jobs that a failed run has left
		_ = bash.Wait()
		_ = output.Close()
		reading.Wait()
	})
	_, err = fmt.Fprintln(input, `trap 'failed=$?' ERR`)
	require.NoError(t, err)
	return sh
}

func (sh *shell) read(output io.Reader) {
	defer close(sh.statuses)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if _, status, ok := strings.Cut(lines.Text(), finished); ok {
			sh.statuses <- status
			continue
		}
		sh.t.Log(lines.Text())
		sh.mu.Lock()
		sh.screen.WriteString(lines.Text() + "\n")
		sh.mu.Unlock()
	}
}

// run types commands and waits for them. Unless they may fail, one that does ends the test.
func (sh *shell) run(commands string, mayFail bool) {
	sh.t.Log("$ " + strings.TrimSpace(commands))
	_, err := fmt.Fprintf(sh.input, "failed=\n{\n%s} </dev/null\necho \"%s${failed:-$?}\"\n", commands, finished)
	require.NoError(sh.t, err)
	select {
	case status, alive := <-sh.statuses:
		require.True(sh.t, alive, "the shell has ended")
		require.True(sh.t, mayFail || status == "0", "these commands ended with status %s:\n%s", status, commands)
	case <-time.After(buildPatience):
		sh.t.Fatalf("these commands did not end:\n%s", commands)
	}
}

func (sh *shell) forget() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.screen.Reset()
}

// printed reports whether each of the lines is on the screen. In them, "..." stands for any text,
// and columns may have any width.
func (sh *shell) printed(lines string) bool {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for line := range strings.Lines(lines) {
		pattern := regexp.QuoteMeta(strings.Join(strings.Fields(line), " "))
		pattern = strings.NewReplacer(`\.\.\.`, ".*", " ", " +").Replace(pattern)
		if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(sh.screen.String()) {
			return false
		}
	}
	return true
}
