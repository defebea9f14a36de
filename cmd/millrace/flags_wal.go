package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/outbox"
)

type walFlags struct {
	mode        string
	url         envFlag
	maxLag      duration
	maxRetained uint32
}

func (f *walFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.mode, "mode", string(outbox.ModePoll), "`how` to find events: poll the table, or stream the wal")
	f.url.register(flags, "wal-database-url", "WAL_DATABASE_URL", "`URL` for the replication connection, to get around PgBouncer")
	flags.Var(&f.maxLag, "wal-max-lag", "how far the stream may fall behind before the table is read (default 5s)")
	flags.Uint32Var(&f.maxRetained, "wal-max-retained-mb", 2048, "`megabytes` of WAL that the slot may keep before it is dropped")
}

func (f *walFlags) config() (mode outbox.Mode, cfg outbox.WALConfig, err error) {
	mode = outbox.Mode(keyword(f.mode))
	switch {
	case mode != outbox.ModePoll && mode != outbox.ModeWAL:
		return "", cfg, usagef("--mode is %q, and must be poll or wal", f.mode)
	case f.maxRetained == 0:
		return "", cfg, usagef("--wal-max-retained-mb must be above zero")
	}
	cfg = outbox.WALConfig{MaxLag: time.Duration(f.maxLag), MaxRetainedBytes: int64(f.maxRetained) << 20}
	if f.url.value != "" {
		cfg.Connection, err = databaseConfig("the WAL database URL", f.url.value)
	}
	return mode, cfg, err
}
