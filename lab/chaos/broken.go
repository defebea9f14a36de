//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-go/millrace/lab/chaos/check"
)

// breakage is a protection taken out. It exists only in a temporary build.
type breakage struct {
	name  string
	edits []edit
	// flags choose the faults that bring it out.
	flags string
	// shows is empty if another protection covers for this one.
	shows check.Kind
}

// edit replaces the one occurrence of old in a file, named from the repository's root.
type edit struct{ file, old, new string }

// longFreeze lets the pruner pass the events that are parked meanwhile.
const longFreeze = "--only=stale-leader --faults=1 --stretch=3"

var noLeaseCheck = edit{"migrations/0009_outbox_keys.sql", "IF NOT holds_lease THEN", "IF false THEN"}

var breakages = []breakage{
	{"claim", []edit{
		{"internal/store/lookup.go", "lookups[n-1].Earlier, repeats = &Earlier{(*Fingerprint)(a), at}, true", ""},
		{
			"internal/store/store.go", "claimOneSQL),\n\t\tclaimManySQL: schema.SQL(claimManySQL)",
			"claimOneSQL + ` ON CONFLICT DO NOTHING`),\n\t\tclaimManySQL: schema.SQL(claimManySQL + ` ON CONFLICT DO NOTHING`)",
		},
	}, "--only=kill,lose-commit --faults=10", check.Doubled},
	{"gaps", []edit{{"outbox/internal/cursor/cursor.go", "keep(Gap{From: c.High + 1, To: seq})", ""}}, "--only=cut --faults=5", check.Lost},
	{"key-blocking", []edit{{"internal/store/lookup.go", "held[Lane(lanes[n-1])] = true", ""}}, "--only=cut --faults=10", check.Disordered},
	{"durability", []edit{
		{"internal/pg/batch.go", "THEN set_config('synchronous_commit', 'on', true) = 'on'", "THEN true"},
	}, "--only=crash-async --faults=2", check.Lost},
	{"fencing", []edit{
		{"kafka/internal/produce/settings.go", `strings.Contains(settings["cleanup.policy"], "compact")`, `strings.Contains("", "compact")`},
	}, "--only=late-batch --faults=3 --rate=100", check.Stale},
	{"lease-check", []edit{noLeaseCheck}, longFreeze, ""},
	{"lease", []edit{noLeaseCheck, {"outbox/internal/relay/lease.go", "func() { depose(errDeposed) }", "func() {}"}}, longFreeze, check.Disordered},
}

func runBroken(ctx context.Context, opts options) error {
	names := []string{}
	for _, b := range breakages {
		names = append(names, b.name)
	}
	// "make chaos-broken" gives "all", and ARGS may then name some.
	opts.without = slices.DeleteFunc(opts.without, func(name string) bool { return name == "all" })
	if len(opts.without) == 0 {
		opts.without = names
	}
	var verdicts []string
	var failures []error
	for _, name := range opts.without {
		i := slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("--without has %q, and takes all or some of %v", name, names)
		}
		fmt.Printf("\n== without %s\n", name)
		found, err := breakages[i].run(ctx, opts.seed)
		if err != nil {
			failures = append(failures, fmt.Errorf("without %s: %w", name, err))
		}
		verdicts = append(verdicts, fmt.Sprintf("without %s, the checker found %q", name, found))
	}
	fmt.Printf("\n%s\n", strings.Join(verdicts, "\n"))
	return errors.Join(failures...)
}

func (b breakage) run(ctx context.Context, seed uint64) (found []string, err error) {
	dir, err := os.MkdirTemp("", "millrace-broken-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	program, err := b.build(ctx, dir)
	if err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, strings.Fields(fmt.Sprintf("--seed=%d --brokers=1 --events=0 --rate=1500 %s", seed, b.flags))...)
	cmd.Stdout, cmd.Stderr = os.Stdout, io.MultiWriter(os.Stdout, &complaints)
	err = cmd.Run()
	for line := range strings.Lines(complaints.String()) {
		if kind, ok := strings.CutPrefix(strings.TrimSpace(line), violation); ok {
			found = append(found, kind)
		}
	}
	switch {
	case b.shows == "" && len(found) == 0:
		return nil, err
	case !strings.Contains(complaints.String(), violation+string(b.shows)):
		return found, fmt.Errorf("the checker found nothing %s", b.shows)
	}
	return found, nil
}

func (b breakage) build(ctx context.Context, dir string) (string, error) {
	replace := map[string]string{}
	for i, e := range b.edits {
		file := filepath.Join("..", e.file)
		text, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("run this from lab/, as make does: %w", err)
		}
		if n := strings.Count(string(text), e.old); n != 1 {
			return "", fmt.Errorf("%s has %q %d times; bring the breakage up to date", e.file, e.old, n)
		}
		replace[file] = filepath.Join(dir, strconv.Itoa(i))
		if err := os.WriteFile(replace[file], []byte(strings.Replace(string(text), e.old, e.new, 1)), 0o600); err != nil {
			return "", err
		}
	}
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "chaos")
	text, _ := json.Marshal(map[string]any{"Replace": replace}) // strings always encode
	if err := os.WriteFile(overlay, text, 0o600); err != nil {
		return "", err
	}
	if output, err := exec.CommandContext(ctx, "go", "build", "-overlay", overlay, "-o", program, "./chaos").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build: %w\n%s", err, output)
	}
	return program, nil
}
