package testenv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Await receives from a channel. It fails the test if nothing comes within 30 seconds, where a
// plain receive would hang the whole package.
func Await[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(30 * time.Second):
		require.FailNow(t, "waited in vain")
		panic("unreachable")
	}
}
