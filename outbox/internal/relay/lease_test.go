package relay

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The steps are, in turn, how many seqs were seen and how many are missing.
func FuzzStoredCursorComesBack(f *testing.F) {
	f.Add(uint64(0), []byte{})
	f.Add(uint64(0), []byte{0, 0, 3, 9})
	f.Add(uint64(math.MaxInt32-2), []byte{1, 4, 0, 4, 255, 255})
	f.Add(uint64(math.MaxUint64), []byte{7, 0, 0, 0})
	db := testenv.DB(f)
	l := newLease(pg.Pgx(db.Pool), pg.Schema(db.Schema), time.Hour)
	_, _, err := l.acquire(f.Context())
	require.NoError(f, err)

	f.Fuzz(func(t *testing.T, start uint64, steps []byte) {
		saved := cursor.Position{High: int64(start >> 2)}
		var joined []cursor.Gap // gaps that touch are stored as one
		for ; len(steps) >= 2; steps = steps[2:] {
			g := cursor.Gap{From: saved.High + 1 + int64(steps[0])}
			g.To = g.From + 1 + int64(steps[1])
			saved.Gaps, saved.High = append(saved.Gaps, g), g.To-1
			if n := len(joined); n > 0 && joined[n-1].To == g.From {
				joined[n-1].To = g.To
			} else {
				joined = append(joined, g)
			}
		}
		saved.High++

		require.NoError(t, l.save(t.Context(), saved))
		got, ok, err := l.acquire(t.Context())
		require.NoError(t, err)
		require.True(t, ok)
		require.Equal(t, cursor.Position{High: saved.High, Gaps: joined}, got)
	})
}
