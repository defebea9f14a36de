package main

import (
	"io"
	"log/slog"

	"github.com/spf13/pflag"
)

type logFlags struct{ format, level string }

func (f *logFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.format, "log-format", "text", "log `format`: text or json")
	flags.StringVar(&f.level, "log-level", "info", "lowest `level` to log: debug, info, warn or error")
}

func (f *logFlags) logger(out io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(keyword(f.level))) != nil {
		return nil, usagef("--log-level is %q, and must be debug, info, warn or error", f.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch keyword(f.format) {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, usagef("--log-format is %q, and must be text or json", f.format)
}
