package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/display"
)

// repair is a change that a command makes to whatever its filter matches.
type repair struct {
	// verb and done are as in "discard" and "Discarded".
	verb, done, noun string
	// warning is shown before asking. Without one there is no question.
	warning string
	// after is what happens next.
	after string
	// subject describes the match in the question, if one was asked for by its number.
	subject string

	dryRun, yes bool
}

func (r *repair) register(flags *pflag.FlagSet) {
	flags.BoolVar(&r.dryRun, "dry-run", false, "say how many match, and change nothing")
	flags.BoolVarP(&r.yes, "yes", "y", false, "do not ask")
	if r.warning == "" {
		flags.Lookup("yes").Hidden = true // taken all the same, for scripts that always pass it
	}
}

const mustBeExact = "Names and keys must be exact, in letter case and spaces too."

func describeSubject(eventID, topic, key, failure string) string {
	return fmt.Sprintf(" (event %q, topic %q, key %q, error: %s)", eventID, topic, key, display.Brief(failure, errorWidth))
}

// operator names whoever runs the command, or is empty if that is not known.
func operator() string {
	account, err := user.Current()
	if err != nil {
		return ""
	}
	host, err := os.Hostname()
	if err != nil {
		return account.Username
	}
	return account.Username + "@" + host
}

// outcome is the JSON of a repair.
type outcome struct {
	Matched int  `json:"matched"`
	Changed int  `json:"changed"`
	DryRun  bool `json:"dry_run"`
}

// run asks if it must, and has apply change the matches.
func (r *repair) run(ctx context.Context, op operation, matched int, apply func() (int, error)) (err error) {
	result, matches := outcome{Matched: matched, DryRun: r.dryRun}, display.Count(matched, r.noun)
	if matched > 0 && !r.dryRun {
		if r.warning != "" && !r.yes {
			if !isTerminal(op.cmd.InOrStdin()) {
				return usagef("this would %s %s%s. %s Add --yes to go ahead", r.verb, matches, r.subject, r.warning)
			}
			question := fmt.Sprintf("This will %s %s%s. %s\nGo ahead? [y/N] ", r.verb, matches, r.subject, r.warning)
			if !ask(ctx, op.cmd.InOrStdin(), op.cmd.ErrOrStderr(), question) {
				return errors.New("nothing was changed")
			}
		}
		result.Changed, err = apply()
		if err != nil {
			return fmt.Errorf("stopped after %s of %s: %w", display.Number(result.Changed), matches, err)
		}
	}
	switch {
	case op.json:
		op.value(result)
	case matched == 0:
		op.line("No %s matches. %s", r.noun, mustBeExact)
	case r.dryRun:
		op.line("Would %s %s. Nothing was changed.", r.verb, matches)
	case result.Changed == 0:
		op.line("Nothing was changed: things had moved on meanwhile.")
	case result.Changed < matched:
		op.line("%s %s of %s; the rest had moved on meanwhile.", r.done, display.Number(result.Changed), matches)
	default:
		op.line("%s %s. %s", r.done, display.Count(result.Changed, r.noun), r.after)
	}
	return nil
}

// runSelected is run for a selection, which reports how far it is to the function that apply is given.
func (r *repair) runSelected(ctx context.Context, op operation, matched int, apply func(progress func(done int)) (int, error)) error {
	return r.run(ctx, op, matched, func() (int, error) {
		meter := newProgress(op.cmd.ErrOrStderr())
		defer meter.end()
		return apply(func(done int) { meter.show("%s of %s to go", display.Number(matched-done), display.Number(matched)) })
	})
}

// ask takes anything but a yes for a no, Ctrl-C included.
func ask(ctx context.Context, in io.Reader, out io.Writer, question string) bool {
	fmt.Fprint(out, question)
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// progress reports on long work: in place on a terminal, and otherwise as a line
// every few seconds. Work that takes under a second shows nothing.
type progress struct {
	out             io.Writer
	terminal, shown bool
	due             time.Time
}

func newProgress(out io.Writer) *progress {
	return &progress{out: out, terminal: isTerminal(out), due: time.Now().Add(time.Second)}
}

func (p *progress) show(format string, args ...any) {
	switch {
	case time.Now().Before(p.due):
	case p.terminal:
		fmt.Fprintf(p.out, "\r\x1b[K"+format, args...)
		p.shown, p.due = true, time.Now().Add(100*time.Millisecond)
	default:
		fmt.Fprintf(p.out, format+"\n", args...)
		p.due = time.Now().Add(5 * time.Second)
	}
}

func (p *progress) end() {
	if p.shown {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
