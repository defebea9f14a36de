//go:build apachekafka && linux

package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSidesBesideDebeziumRunAndCheckOut(t *testing.T) {
	t.Parallel()
	args := []string{"--run", "^debezium/wal-p99", "--scale", "0.001", "--rounds", "1"}
	require.NoError(t, bench(t.Context(), args, t.Output(), t.Output()))
}
