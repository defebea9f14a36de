package demo

import (
	"fmt"
	"io"
	"os"
	"strings"
)

func heading(out io.Writer, title string) { fmt.Fprintf(out, "\n== %s\n", title) }

func money(cents int64) string { return fmt.Sprintf("$%d.%02d", cents/100, cents%100) }

// progress redraws one line on a terminal, and elsewhere prints a line for each step.
type progress struct {
	out         io.Writer
	total, step int
	terminal    bool
}

const steps = 10

func newProgress(out io.Writer, total int) *progress {
	p := &progress{out: out, total: total}
	if file, ok := out.(*os.File); ok {
		info, err := file.Stat()
		p.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return p
}

func (p *progress) show(t tally, kills int) {
	step := min(steps*t.ended()/p.total, steps)
	line := fmt.Sprintf("  [%-*s] %d confirmed, %d no stock, %d refused, %d declined, %d timed out",
		steps, strings.Repeat("#", step), t.confirmed, t.outOfStock, t.refused, t.declined, t.timedOut)
	if kills > 0 {
		line += fmt.Sprintf(", %d killed", kills)
	}
	if p.terminal {
		fmt.Fprint(p.out, "\r", line, "\x1b[K")
	} else if step > p.step {
		fmt.Fprintln(p.out, line)
	}
	p.step = step
}

func (p *progress) close() {
	if p.terminal {
		fmt.Fprintln(p.out)
	}
}
