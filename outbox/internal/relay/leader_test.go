package relay

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnOldCountOfPartitionsNeverMovesKeysBack(t *testing.T) {
	// The publisher last heard of the topic before it grew, and the brokers have been down since.
	countedAt, outageBegan := time.Now().Add(-2*time.Hour), time.Now().Add(-time.Hour)
	layout := &keyLayout{partitions: 7, fewerSince: outageBegan}
	leader := &term{layouts: keyLayouts{byTopic: map[string]*keyLayout{"orders": layout}}}

	_, err := leader.KeyPartitions(t.Context(), "orders", 6, countedAt)
	require.ErrorContains(t, err, "has 6 partitions, and had 7")
	require.Equal(t, 7, layout.partitions)
}
