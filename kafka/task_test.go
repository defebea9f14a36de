package kafka

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTaskOutlivesItsFetchAndWhatHandlersDoToIt(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, worthBorrowing} {
		fetch := bytes.Repeat([]byte("x"), size)
		var in intake
		stuck := in.tasks([]*kgo.Record{{Key: fetch[:1], Value: fetch, Headers: []kgo.RecordHeader{{Key: "tenant", Value: fetch[:1]}}}})[0]
		clear(stuck.message().Payload)
		in.letGo()
		clear(fetch)

		again := stuck.message()
		require.EqualValues(t, bytes.Repeat([]byte("x"), size), again.Payload)
		require.Equal(t, "x", again.Metadata["tenant"])
		require.Equal(t, "x", stuck.Key)
	}
}
