package slots

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// load keeps a user busy with many requests that each hold a slot for so long. It counts them.
func load(ctx context.Context, all *sync.WaitGroup, u *User[int], hold time.Duration) *atomic.Int64 {
	var served atomic.Int64
	for range 20 {
		all.Go(func() {
			for ctx.Err() == nil {
				if h, err := u.Take(ctx, 0); err == nil {
					time.Sleep(hold)
					h.Release()
					served.Add(1)
				}
			}
		})
	}
	return &served
}

// run takes a slot for a millisecond, and returns how long it waited.
func run(t *testing.T, u *User[int]) time.Duration {
	asked := time.Now()
	h, err := u.Take(t.Context(), 0)
	require.NoError(t, err)
	waited := time.Since(asked)
	time.Sleep(time.Millisecond)
	h.Release()
	return waited
}

func TestAQuickUserIsNotKeptWaitingByASlowOneWhichNeverGetsTheLastSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[int](4)
		quick, slow := p.NewUser(true), p.NewUser(true)
		run(t, quick)
		ctx, stop := context.WithCancel(t.Context())
		var all sync.WaitGroup
		served := load(ctx, &all, slow, time.Second)
		for range 1000 {
			require.LessOrEqual(t, run(t, quick), minStall)
			time.Sleep(7 * time.Millisecond)
			_, loan, _ := p.Holds()
			require.Nil(t, loan)
		}
		require.Greater(t, served.Load(), int64(20))
		stop()
		all.Wait()
	})
}

func TestBusyUsersHoldEqualShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[int](5)
		ctx, stop := context.WithCancel(t.Context())
		var all sync.WaitGroup
		slow, slower := load(ctx, &all, p.NewUser(false), 100*time.Millisecond), load(ctx, &all, p.NewUser(false), time.Second)
		time.Sleep(100 * time.Second)
		require.InDelta(t, 2000, slow.Load(), 50)
		require.InDelta(t, 200, slower.Load(), 5)
		stop()
		all.Wait()
		holds, _, contended := p.Holds()
		require.Empty(t, holds)
		require.False(t, contended)
	})
}

func TestAUserWhoseHoldersHangGoesOnWithTheLastSlotUnlessThatHangsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[int](4)
		u := p.NewUser(true)
		for range 3 {
			_, err := u.Take(t.Context(), 0)
			require.NoError(t, err)
		}
		require.Equal(t, ownStall, run(t, u))
		require.Zero(t, run(t, u))

		h, err := u.Take(t.Context(), 0)
		require.NoError(t, err)
		_, loan, _ := p.Holds()
		require.Same(t, h, loan)
		time.Sleep(MaxLoan)
		h.Release()
		require.Positive(t, run(t, u), "the pool's other users got no turn")

		patient, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err = p.NewUser(false).Take(patient, 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestAUserBorrowsAgainAfterManyOverdueLoans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := New[int](2).NewUser(true)
		hung, err := u.Take(t.Context(), 0)
		require.NoError(t, err)
		defer hung.Release()
		for range 12 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			loan, err := u.Take(ctx, 0)
			cancel()
			require.NoError(t, err)
			time.Sleep(MaxLoan)
			loan.Release()
		}
		require.LessOrEqual(t, run(t, u), 2*loanBackoff.Max) // the backoff has jitter
		require.Zero(t, run(t, u))
	})
}

func TestHungHoldsThatAreTakenBackDoNotBarAQuickUserFromLoans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New[int](16)
		u := p.NewUser(true)
		takeAll := func() (holds []*Hold[int]) {
			for range p.Ordinary() {
				h, err := u.Take(t.Context(), 0)
				require.NoError(t, err)
				holds = append(holds, h)
			}
			return holds
		}
		hung := takeAll()
		time.Sleep(5 * time.Minute)
		for _, h := range hung {
			h.ReleaseHung()
		}
		takeAll()
		require.Equal(t, ownStall, run(t, u))
	})
}
