package consume

import (
	"bytes"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTaskOutlivesItsFetch(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, minBorrowed} {
		fetch := bytes.Repeat([]byte("x"), size)
		var in intake
		stuck := in.task(&kgo.Record{Value: fetch})
		in.copyBorrowed(&sync.Mutex{})
		clear(fetch)
		require.Equal(t, bytes.Repeat([]byte("x"), size), stuck.record.Payload)
	}
}
