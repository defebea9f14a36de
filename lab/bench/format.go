package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

var formats = map[string]func(*report, io.Writer) error{
	"text":     func(r *report, w io.Writer) error { return r.write(w, textTable) },
	"markdown": func(r *report, w io.Writer) error { return r.write(w, markdownTable) },
	"json": func(r *report, w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	},
}

func (r *report) write(w io.Writer, table func([][]string) string) error {
	rows := [][]string{{"Measure", "Figure", "CPU", "Baseline", "CPU", "Baseline is", "Ratio", "Spread", "Rounds", "Target", "Result"}}
	for _, row := range r.Rows {
		rows = append(rows, row.cells())
	}
	var out strings.Builder
	out.WriteString("\n" + table(rows) + "\n")
	if r.Scale != 1 {
		fmt.Fprintf(&out, "SCALED: every size is %g times what is stated, so these figures do not compare with a full run's.\n\n", r.Scale)
	}
	out.WriteString("Figures are geometric means. A ratio has its 95% confidence interval, and its spread is the lowest and highest round.\n" +
		"CPU is for each message: this process, which includes kfake and any writers, + PostgreSQL (on Linux).\n\n")
	for _, line := range slices.Concat(r.Stack, r.Settings) {
		out.WriteString("- " + line + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (r row) cells() []string {
	var ours, baseline, name, ratio, spread, rounds string
	if r.Ours != nil {
		ours, rounds = r.Unit.format(r.Ours.Mean), strconv.Itoa(len(r.judged().Rounds))
	}
	if r.Baseline != nil {
		baseline, name = r.Unit.format(r.Baseline.Mean), r.Baseline.Name
	}
	if r.Ratio != nil {
		ratio = number(r.Ratio.Mean) + "x"
		if len(r.Ratio.Rounds) > 1 {
			ratio += fmt.Sprintf(" ±%.0f%%", 100*r.Ratio.Margin)
			spread = number(slices.Min(r.Ratio.Rounds)) + "-" + number(slices.Max(r.Ratio.Rounds))
		}
	}
	return []string{r.Name, ours, r.Ours.cpuText(), baseline, r.Baseline.cpuText(), name, ratio, spread, rounds, r.Target, r.Result}
}

func (s *series) cpuText() string {
	switch {
	case s == nil || s.ProcessCPU == 0:
		return ""
	case s.PostgresCPU == 0:
		return number(s.ProcessCPU) + " µs"
	}
	return number(s.ProcessCPU) + " + " + number(s.PostgresCPU) + " µs"
}

func list(w io.Writer, groups []group) error {
	rows := [][]string{{"Measure", "What", "Baseline", "Target", "Runs"}}
	for _, g := range groups {
		for _, m := range g.measures {
			baseline, runs := "", "by default"
			if m.baseline != nil {
				baseline = m.baseline.name
			}
			if g.optional {
				runs = "with --all"
			}
			rows = append(rows, []string{m.name, m.ours.name, baseline, m.targetText(), runs})
		}
	}
	_, err := io.WriteString(w, textTable(rows))
	return err
}

func textTable(rows [][]string) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	columns.Flush()
	return out.String()
}

func markdownTable(rows [][]string) string {
	var out strings.Builder
	for i, cells := range rows {
		out.WriteString("| " + strings.Join(cells, " | ") + " |\n")
		if i == 0 {
			out.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
		}
	}
	return out.String()
}

func (u unit) format(value float64) string {
	if u == perSecond {
		return number(value) + string(u)
	}
	return number(value) + " " + string(u)
}

// number keeps three significant digits or all whole ones, with thousands marked.
func number(value float64) string {
	if value < 99.95 {
		return fmt.Sprintf("%#.3g", value)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
