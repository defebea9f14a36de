//go:build unix

package tutorial

import (
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/millrace-go/millrace"
)

// block matches a fenced block, with the comment on the line before it if there is one.
var block = regexp.MustCompile("(?ms)(?:^<!-- ([^\n]*) -->\n)?^```(\\w+)\n(.*?)^```$")

// The test saves each Go block and types each sh block into one shell. A text block is what the
// commands before it must print. Commands marked "repeat" are typed again until they do.
func TestTheTutorialWorksAsWritten(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(root, "docs", "tutorial.md"))
	require.NoError(t, err)
	text := strings.NewReplacer("8080", freePort(t), "8081", freePort(t)).Replace(string(page))
	home := t.TempDir()
	sh := startShell(t, home, environment(t, home))
	t.Cleanup(func() { forgetModule(t, filepath.Join(home, "shop")) })

	var commands string
	var repeat bool
	blocks := block.FindAllStringSubmatch(text, -1)
	require.Len(t, blocks, strings.Count(text, "```")/2)
	for _, b := range blocks {
		comment, language, body := b[1], b[2], b[3]
		switch language {
		case "go":
			path := strings.TrimPrefix(comment, "from: examples/tutorial/")
			require.NoError(t, os.WriteFile(filepath.Join(home, "shop", path), []byte(body), 0o600))
		case "sh":
			commands, repeat = body, comment == "repeat"
			sh.forget()
			sh.run(commands, repeat)
		case "text":
			for deadline := time.Now().Add(patience); !sh.printed(body); time.Sleep(50 * time.Millisecond) {
				require.True(t, time.Now().Before(deadline), "the commands\n%sdid not print\n%s", commands, body)
				if repeat {
					sh.run(commands, true)
				}
			}
		default:
			t.Fatalf("the tutorial has a block of %s", language)
		}
	}
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// environment keeps the tutorial's git setting out of the developer's own. It shares their module
// and build caches, without which every dependency would be compiled again.
func environment(t *testing.T, home string) []string {
	downloads := filepath.Join(goEnv(t, "GOMODCACHE"), "cache", "download")
	env := append(os.Environ(),
		"GIT_CONFIG_GLOBAL="+filepath.Join(home, "gitconfig"), "GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://"+downloads+","+goEnv(t, "GOPROXY"), "GOSUMDB=off", "GOWORK=off",
		"GOFLAGS="+goEnv(t, "GOFLAGS")+" -ldflags=-s -gcflags="+module+"/...=-dwarf=false", // building is much quicker without debug data
		"MILLRACE_METRICS_LISTEN=0", "MILLRACE_SCHEMA=", "GORACE=atexit_sleep_ms=0")
	return append(env, "REPO=file://"+publish(t, filepath.Join(home, "millrace.git"), env))
}

// publish commits the working tree, as it is now, to the main branch of a new repository.
// Unchanged files get the same commit and so the same module version, whose packages Go need not compile again.
// The message names the tree, so that a run in another checkout does not remove this one's version.
func publish(t *testing.T, repository string, env []string) string {
	const date = "2020-01-01T00:00:00Z"
	tree, err := filepath.Abs(root)
	require.NoError(t, err)
	for _, args := range [][]string{
		{"init", "--quiet", "--bare", "--initial-branch=main", repository},
		{"--git-dir", repository, "--work-tree", tree, "add", "--all"},
		{"--git-dir", repository, "--work-tree", tree, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--quiet", "-m", "Publish " + tree},
	} {
		git := exec.CommandContext(t.Context(), "git", args...)
		git.Dir = tree
		git.Env = slices.Concat(env, []string{"GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date})
		out, err := git.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return repository
}

func goEnv(t *testing.T, name string) string {
	value, err := exec.Command("go", "env", name).Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(value))
}

// forgetModule removes from the module cache the version that this run published.
func forgetModule(t *testing.T, shop string) {
	requirements, _ := os.ReadFile(filepath.Join(shop, "go.mod"))
	found := regexp.MustCompile(regexp.QuoteMeta(module) + ` (v0\.0\.0-\d+-\w+)`).FindSubmatch(requirements)
	if found == nil {
		return
	}
	cache, version := goEnv(t, "GOMODCACHE"), string(found[1])
	source := filepath.Join(cache, module+"@"+version)
	// Go makes these directories read-only.
	_ = filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			return os.Chmod(path, 0o700)
		}
		return err
	})
	downloads, _ := filepath.Glob(filepath.Join(cache, "cache", "download", module, "@v", version+".*"))
	for _, path := range append(downloads, source) {
		assert.NoError(t, os.RemoveAll(path))
	}
}
