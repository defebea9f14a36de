package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

// override is a flag that replaces what an environment variable gave. The variable
// is not made the flag's default, because --help would print it.
type override string

// Set refuses a script's unset variable, which would choose the default schema or turn TLS off.
func (o *override) Set(value string) error {
	*o = override(setting.Unquote(value))
	if *o == "" {
		return errors.New("it is empty; leave the flag out, or give it a value")
	}
	return nil
}

func (*override) String() string { return "" }
func (*override) Type() string   { return "string" }

// envFlag is an override together with the value of its variable.
type envFlag struct{ value string }

func (f *envFlag) register(flags *pflag.FlagSet, name, variable, usage string) {
	f.value = connect.Variable(variable)
	flags.Var((*override)(&f.value), name, usage+" (or "+variable+")")
}

// keyword cleans the value of a flag that takes one of a few words.
func keyword(value string) string { return strings.ToLower(setting.Unquote(value)) }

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

type schemaFlag struct{ envFlag }

func (f *schemaFlag) register(flags *pflag.FlagSet) {
	f.envFlag.register(flags, "schema", connect.SchemaVariable, "PostgreSQL schema `name`, "+pg.DefaultSchema+" if not given")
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
	value = setting.Unquote(value)
	parsed, err := time.ParseDuration(value)
	if number, ok := strings.CutSuffix(value, "d"); ok {
		days, notNumber := strconv.ParseFloat(number, 64)
		if notNumber == nil && days > 0 && days < float64(math.MaxInt64/day) {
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
