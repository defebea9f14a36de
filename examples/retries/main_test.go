package main

import (
	"context"
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFrozenKeyWaitsAloneAndCatchesUp(t *testing.T) {
	t.Parallel()
	out, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	defer out.Close()
	require.NoError(t, run(t.Context(), out, deposit))

	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Regexp(t, `(?s)Dead letter bob-1: .* after 3 attempts.*bob \[\].*bob \[12345\].*OK`, string(text))
}

func TestDoubledEffectFailsTheRun(t *testing.T) {
	t.Parallel()
	err := run(t.Context(), t.Output(), func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if msg.UUID == "bob-3" {
			msg.Payload = []byte("33")
		}
		return deposit(ctx, tx, msg)
	})
	require.ErrorContains(t, err, "the deposits should be")
}
