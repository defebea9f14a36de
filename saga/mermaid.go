package saga

import (
	"fmt"
	"strings"
	"unicode"
)

// Mermaid returns the definition as a Mermaid flowchart. Dotted arrows are lastFailed.
func (d Definition[D]) Mermaid() string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, "    "+format+"\n", args...) }
	out.WriteString("flowchart TD\n")
	line(`start(["%s v%d"])`, label(d.Name), d.Version)

	last, back, pastPivot := "start", "compensated", false
	for i, s := range d.Steps {
		do, undo := fmt.Sprint("do", i+1), fmt.Sprint("undo", i+1)
		shape := `%s --> %s["%s<br>%s"]`
		if s.Pivot {
			shape = `%s --> %s[["%s (pivot)<br>%s"]]`
		}
		line(shape, last, do, label(s.Name), s.Do.label())
		last = do
		if pastPivot {
			line("%s -. retried .-> %[1]s", do)
			continue
		}
		remote, undoes := s.Do.action != nil && !s.Do.action.local(), s.Undo.action != nil
		if remote && !undoes {
			line("%s -. rejected or canceled .-> %s", do, back)
		} else {
			line("%s -. rejected .-> %s", do, back)
		}
		if undoes {
			line(`%s("undo %s<br>%s") --> %s`, undo, label(s.Name), s.Undo.label(), back)
			back = undo
			if remote {
				line("%s -. timed out .-> %s", do, undo)
			}
		}
		pastPivot = s.Pivot
	}
	line("%s --> completed([completed])", last)
	line("compensated([compensated])")
	return out.String()
}

func (a Action[D]) label() string {
	if a.action == nil || a.action.local() {
		return "local"
	}
	return label(a.action.command)
}

// label keeps text from being read as Mermaid or HTML.
func label(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .-_", r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}
