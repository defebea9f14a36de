package millrace_test

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	fenceLine   = regexp.MustCompile("^(```+|~~~+) *([^ ]*)")
	sourceLine  = regexp.MustCompile(`^<!-- from: (\S+) -->$`)
	headingLine = regexp.MustCompile(`^#+ +(.*)`)
	inlineCode  = regexp.MustCompile("`[^`]*`")
	linkTarget  = regexp.MustCompile(`(?:\]\(|^\[[^\]^]+\]: +)([^)\s]+)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// page is what the checks need of a Markdown file.
type page struct {
	snippets []snippet
	links    []string
	anchors  []string
}

type snippet struct {
	line   int
	source string // "" if the block names none
	lines  []string
}

func TestGoInTheDocsComesFromCompiledFiles(t *testing.T) {
	t.Parallel()
	compiled := compiledFiles(t)
	for _, path := range pages(t) {
		for _, s := range parsePage(readLines(t, path)).snippets {
			at := fmt.Sprintf("%s:%d", path, s.line)
			if s.source == "" {
				t.Errorf("%s: put <!-- from: path/to/file.go --> on the line before this block", at)
			} else if !compiled[s.source] {
				t.Errorf("%s: %s is not a compiled Go file; give its path from the repository's root", at, s.source)
			} else if err := findExcerpt(s.lines, readLines(t, s.source)); err != nil {
				t.Errorf("%s: not an excerpt of %s: %v", at, s.source, err)
			}
		}
	}
}

func TestLinksInTheDocsResolve(t *testing.T) {
	t.Parallel()
	for _, path := range pages(t) {
		for _, link := range parsePage(readLines(t, path)).links {
			parsed, err := url.Parse(link)
			if !assert.NoError(t, err, path) || parsed.IsAbs() {
				continue
			}
			target := path
			if parsed.Path != "" {
				target = filepath.Join(filepath.Dir(path), parsed.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: link %s: %v", path, link, err)
			} else if parsed.Fragment != "" && filepath.Ext(target) == ".md" {
				assert.Contains(t, parsePage(readLines(t, target)).anchors, parsed.Fragment, "%s: link %s", path, link)
			}
		}
	}
}

func TestTheDocsChecksCanFail(t *testing.T) {
	t.Parallel()
	file := []string{"a", "b", "c", "d"}
	require.NoError(t, findExcerpt([]string{"b", "c"}, file))
	require.NoError(t, findExcerpt([]string{"// ...", "a", "// ...", "d", "// ..."}, file))
	require.Error(t, findExcerpt([]string{"a", "c"}, file))
	require.Error(t, findExcerpt([]string{"c", "// ...", "a"}, file))
	require.Error(t, findExcerpt([]string{"d", "e"}, file))

	require.Equal(t, page{
		snippets: []snippet{{line: 3, source: "a.go", lines: []string{"f[T](x)"}}, {line: 6}},
		links:    []string{"b.md#c"},
		anchors:  []string{"the-relay-command"},
	}, parsePage([]string{
		"## The `relay` command", "<!-- from: a.go -->", "```go", "f[T](x)", "```", "```go", "```", "[`b`](b.md#c) and `g[T](y)`",
	}))
}

func pages(t *testing.T) []string {
	t.Helper()
	var paths []string
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md", "lab/*.md"} {
		matches, err := filepath.Glob(pattern)
		require.NoError(t, err)
		paths = append(paths, matches...)
	}
	require.NotEmpty(t, paths)
	return paths
}

// compiledFiles returns the files that "make test" compiles.
func compiledFiles(t *testing.T) map[string]bool {
	t.Helper()
	const each = "{{$.ImportPath}}/{{.}} {{end}}"
	files := map[string]bool{}
	for _, module := range []string{".", "lab"} {
		list := exec.CommandContext(t.Context(), "go", "-C", module, "list", "-e", "-f",
			"{{range .GoFiles}}"+each+"{{range .TestGoFiles}}"+each+"{{range .XTestGoFiles}}"+each, "./...")
		list.Stderr = t.Output()
		output, err := list.Output()
		require.NoError(t, err)
		for file := range strings.FieldsSeq(string(output)) {
			files[strings.TrimPrefix(file, "github.com/millrace-go/millrace/")] = true
		}
	}
	return files
}

// readLines drops the space around each line, so that indentation may differ.
func readLines(t *testing.T, path string) (lines []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return lines
}

func parsePage(lines []string) (p page) {
	for i := 0; i < len(lines); i++ {
		if fence := fenceLine.FindStringSubmatch(lines[i]); fence != nil {
			s := snippet{line: i + 1}
			if source := sourceLine.FindStringSubmatch(lines[max(i-1, 0)]); source != nil {
				s.source = source[1]
			}
			for i++; i < len(lines) && lines[i] != fence[1]; i++ {
				s.lines = append(s.lines, lines[i])
			}
			if fence[2] == "go" || fence[2] == "golang" {
				p.snippets = append(p.snippets, s)
			}
			continue
		}
		if heading := headingLine.FindStringSubmatch(lines[i]); heading != nil {
			p.anchors = append(p.anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
		}
		for _, link := range linkTarget.FindAllStringSubmatch(inlineCode.ReplaceAllString(lines[i], ""), -1) {
			p.links = append(p.links, link[1])
		}
	}
	return p
}

// findExcerpt looks for the runs of lines between each "// ...", in order.
func findExcerpt(excerpt, file []string) error {
	rest := "\n" + strings.Join(file, "\n") + "\n"
	for len(excerpt) > 0 {
		end := slices.Index(excerpt, "// ...")
		if end < 0 {
			end = len(excerpt)
		}
		if run := strings.Trim(strings.Join(excerpt[:end], "\n"), "\n"); run != "" {
			_, after, found := strings.Cut(rest, "\n"+run+"\n")
			if !found {
				return fmt.Errorf("these lines are missing, apart or out of order:\n%s", run)
			}
			rest = "\n" + after
		}
		excerpt = excerpt[min(end+1, len(excerpt)):]
	}
	return nil
}

func TestTheGuaranteesNameTestsThatExist(t *testing.T) {
	t.Parallel()
	var source []byte
	for _, pattern := range []string{"*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go"} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			source = append(source, text...)
		}
	}
	page, err := os.ReadFile("docs/guarantees.md")
	require.NoError(t, err)
	names := regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		require.True(t, strings.Contains(string(source), "func "+name[1]+"("), "there is no %s", name[1])
	}
}
