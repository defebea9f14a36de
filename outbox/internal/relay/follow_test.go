package relay

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVisibilityIsRightWhereXIDsWrapAround(t *testing.T) {
	t.Parallel()
	const epoch = 3 << 32
	xids := []uint32{math.MaxUint32 - 1, math.MaxUint32, 3, 4, 5, 6}
	require.Equal(t, []uint32{math.MaxUint32, 4, 5, 6}, unseen(xids, epoch+5, []int64{epoch - 1, epoch + 4}))
}
