package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

// printer writes a command's results. All of its text is escaped here, so that a
// key or an error cannot move the cursor, and an error in writing waits for Flush.
type printer struct {
	*bufio.Writer
	json, terminal bool
}

func newPrinter(w io.Writer, asJSON bool) *printer {
	return &printer{bufio.NewWriter(w), asJSON, isTerminal(w)}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (p *printer) line(format string, args ...any) {
	fmt.Fprintln(p, display.Line(fmt.Sprintf(format, args...)))
}

// block prints text of several lines, indented so that none can pass for the command's own.
func (p *printer) block(title, text string) {
	p.line("")
	p.line("%s", title)
	for line := range strings.Lines(display.Lines(text)) {
		fmt.Fprintln(p, " ", strings.TrimSuffix(line, "\n"))
	}
}

// table prints nothing if there are no rows. The header may be nil.
func (p *printer) table(header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(display.Line(cell), "-")
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
}

// section is a table with a blank line before it.
func (p *printer) section(header []string, rows [][]string) {
	if len(rows) > 0 {
		p.line("")
		p.table(header, rows)
	}
}

// content prints what parked events and dead letters both have.
func (p *printer) content(failure string, headers map[string]string, payload []byte) {
	if failure != "" {
		p.block("Error", failure)
	}
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		lines = append(lines, display.Line(name+": "+headers[name]))
	}
	if lines != nil {
		p.block("Headers", strings.Join(lines, "\n"))
	}
	text, note := display.Payload(headers, payload)
	p.block("Payload: "+note, text)
}

// raw writes a payload byte for byte, but not to a terminal.
func (p *printer) raw(payload []byte) error {
	if p.terminal || p.json {
		return usagef("--raw is for a file or a pipe, and does not go with --json")
	}
	_, err := p.Write(payload)
	return err
}

var levelColors = map[admin.Level]string{admin.OK: "32", admin.Skipped: "2", admin.Warning: "33", admin.Problem: "1;31"}

func (p *printer) findings(findings []admin.Finding) {
	for _, f := range findings {
		label := fmt.Sprintf("%-8s", f.Level)
		if p.terminal && os.Getenv("NO_COLOR") == "" {
			label = "\x1b[" + levelColors[f.Level] + "m" + label + "\x1b[0m"
		}
		fmt.Fprintln(p, label, display.Line(f.Summary))
		for _, part := range [][2]string{{"Cause:  ", f.Cause}, {"Remedy: ", f.Remedy}} {
			for line := range strings.Lines(part[1]) {
				p.line("         %-8s%s", part[0], strings.TrimSuffix(line, "\n"))
				part[0] = ""
			}
		}
	}
}

func (p *printer) value(v any) { fmt.Fprintln(p, safeJSON(v, "")) }

// element and endList print an array whose length is not known ahead.
func (p *printer) element(index int, v any) {
	before := ",\n  "
	if index == 0 {
		before = "[\n  "
	}
	fmt.Fprint(p, before+safeJSON(v, "  "))
}

func (p *printer) endList(length int) {
	if length == 0 {
		fmt.Fprint(p, "[]\n")
	} else {
		fmt.Fprint(p, "\n]\n")
	}
}

// safeJSON also escapes the invisible characters that JSON allows as they are.
func safeJSON(v any, prefix string) string {
	data, err := json.MarshalIndent(v, prefix, "  ")
	if err != nil {
		panic(err) // the values are plain structs
	}
	var out strings.Builder
	for _, r := range string(data) {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func digits[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }
