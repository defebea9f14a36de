package saga

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Mermaid returns the definition as a Mermaid flowchart. Dotted arrows are failures, and
// a box holds steps that run side by side.
func (d Definition[D]) Mermaid() string {
	c := chart[D]{exits: []string{"start -->"}, back: "compensated"}
	c.WriteString("flowchart TD\n")
	c.line(`start(["%s v%d"])`, label(d.Name), d.Version)
	for i, s := range d.Steps {
		c.step(fmt.Sprint(i+1), s)
	}
	c.arrive("completed", "([completed])")
	c.line("compensated([compensated])")
	return c.String()
}

// chart is a flowchart that is being drawn.
type chart[D any] struct {
	strings.Builder
	// exits are the arrows that lead to the next node, each without its target.
	exits []string
	// back is the node that a failure leads to.
	back      string
	pastPivot bool
}

func (c *chart[D]) line(format string, args ...any) { fmt.Fprintf(c, "    "+format+"\n", args...) }

// arrive draws the exits to a node, and gives the node its shape.
func (c *chart[D]) arrive(node, shape string) {
	for _, exit := range c.exits {
		c.line("%s %s%s", exit, node, shape)
		shape = ""
	}
	c.exits = []string{node + " -->"}
}

func (c *chart[D]) step(number string, s Step[D]) {
	do, undo, title := "do"+number, "undo"+number, label(s.Name)
	if s.Pivot {
		title += " (pivot)"
	}
	if s.If != nil {
		c.arrive("if"+number, fmt.Sprintf(`{"%s?"}`, label(s.Name)))
		c.exits = []string{"if" + number + " -- yes -->"}
	}
	switch {
	case len(s.All) > 0:
		c.box(do, title, s.All, func(b Step[D]) string { return b.title() + "<br>" + b.Do.label() })
		c.arrive(do, "")
	case s.Pivot:
		c.arrive(do, fmt.Sprintf(`[["%s<br>%s"]]`, title, s.Do.label()))
	default:
		c.arrive(do, fmt.Sprintf(`["%s<br>%s"]`, title, s.Do.label()))
	}
	if s.If != nil {
		c.exits = append(c.exits, "if"+number+" -- no -->")
	}
	c.failures(do, undo, s)
	c.pastPivot = c.pastPivot || s.Pivot
}

// box draws a node for each step, with the text that describe gives.
func (c *chart[D]) box(node, title string, steps []Step[D], describe func(Step[D]) string) {
	c.line(`subgraph %s["%s"]`, node, title)
	for i, s := range steps {
		c.line(`    %s_%d["%s"]`, node, i+1, describe(s))
	}
	c.line("end")
}

// failures draws where a step leads when it does not succeed, and its undo.
func (c *chart[D]) failures(do, undo string, s Step[D]) {
	a, undoes := s.Do.action, s.Undo.action != nil
	remote := a != nil && a.remote()
	switch {
	case a != nil && a.sleep != nil:
	case c.pastPivot && a != nil && a.signal != "":
	case c.pastPivot:
		c.line("%s -. retried .-> %[1]s", do)
	case len(s.All) > 0:
		undone := slices.DeleteFunc(slices.Clone(s.All), func(b Step[D]) bool { return b.Undo.action == nil })
		if len(undone) > 0 {
			c.box(undo, "undo "+label(s.Name), undone, func(b Step[D]) string { return "undo " + label(b.Name) + "<br>" + b.Undo.label() })
			c.line("%s --> %s", undo, c.back)
			c.back = undo
		}
		c.line("%s -. any rejected or timed out .-> %s", do, c.back)
	case a != nil && a.signal != "":
		c.line("%s -. rejected or timed out .-> %s", do, c.back)
	case remote && !undoes:
		c.line("%s -. rejected or canceled .-> %s", do, c.back)
	default:
		c.line("%s -. rejected .-> %s", do, c.back)
	}
	if undoes {
		c.line(`%s("undo %s<br>%s") --> %s`, undo, label(s.Name), s.Undo.label(), c.back)
		c.back = undo
		if remote {
			c.line("%s -. timed out .-> %s", do, undo)
		}
	}
}

// title names a parallel step.
func (s Step[D]) title() string {
	if s.If != nil {
		return label(s.Name) + " (if needed)"
	}
	return label(s.Name)
}

func (a Action[D]) label() string {
	switch {
	case a.action == nil || a.action.local():
		return "local"
	case a.action.signal != "":
		return "await " + label(a.action.signal)
	case a.action.sleepFor > 0:
		return "sleep " + a.action.sleepFor.String()
	case a.action.sleep != nil:
		return "sleep until a time"
	default:
		return label(a.action.command)
	}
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
