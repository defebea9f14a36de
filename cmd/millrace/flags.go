package main

import (
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/pg"
)

// setting is a flag that falls back on an environment variable. The variable
// is not made the flag's default, because --help would print it.
type setting struct {
	value string
}

func (s *setting) register(flags *pflag.FlagSet, name, env, usage string) {
	s.value = strings.TrimSpace(os.Getenv(env))
	flags.Var(s, name, usage+" (or "+env+")")
}

// Set refuses a script's unset variable, which would choose the default schema or turn TLS off.
func (s *setting) Set(value string) error {
	if s.value = strings.TrimSpace(value); s.value == "" {
		return errors.New("it is empty; leave the flag out, or give it a value")
	}
	return nil
}

func (*setting) String() string { return "" }
func (*setting) Type() string   { return "string" }

// readSecret leaves the path out of its error, since that may be the secret itself, given by mistake.
func readSecret(flag, path string) ([]byte, error) {
	content, err := os.ReadFile(path) //nolint:gosec // the user names the file
	if err != nil {
		return nil, usagef("%s must name a file: %w", flag, errors.Unwrap(err))
	}
	return content, nil
}

// criterion is a flag of a filter. It refuses a second value, which would take the first one's place unseen.
type criterion string

func (c *criterion) Set(value string) error {
	// The same value is let through, since completion parses the flags twice.
	if *c != "" && string(*c) != value {
		return errors.New("it takes one value; run the command once for each")
	}
	*c = criterion(value)
	return nil
}

func (c *criterion) String() string { return string(*c) }
func (*criterion) Type() string     { return "string" }

type schemaFlag struct{ setting }

func (f *schemaFlag) register(flags *pflag.FlagSet) {
	f.setting.register(flags, "schema", "MILLRACE_SCHEMA", "PostgreSQL schema `name`, "+pg.DefaultSchema+" if not given")
}

func (f *schemaFlag) name() (string, error) {
	schema, err := pg.ParseSchema(f.value)
	if err != nil {
		return "", usageError{err}
	}
	return string(schema), nil
}

// duration is a positive length of time, which may also be given in days.
type duration time.Duration

const day = 24 * time.Hour

func (d *duration) Set(value string) error {
	value = strings.TrimSpace(value)
	parsed, err := time.ParseDuration(value)
	if number, ok := strings.CutSuffix(value, "d"); ok {
		if days, bad := strconv.ParseFloat(number, 64); bad == nil && days > 0 && days < float64(math.MaxInt64/day) {
			parsed, err = time.Duration(days*float64(day)), nil
		}
	}
	if err != nil || parsed <= 0 {
		return errors.New("give a time above zero with its unit, such as 30s, 12h or 7d")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }
