package wmkafka

import (
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/wire"
)

func TestKeysAreHashedAsTheRelaysSchemaSays(t *testing.T) {
	t.Parallel()
	require.Empty(t, partitionerName(nil))
	require.Empty(t, partitionerName(sarama.NewRoundRobinPartitioner))
	for _, reference := range []sarama.PartitionerConstructor{sarama.NewHashPartitioner, sarama.NewMurmur2Partitioner} {
		for key := range 20 {
			msg := message.NewMessageWithContext(wire.WithPartitioner(t.Context(), partitionerName(reference)), "id", nil)
			msg.Metadata[wire.MetaKey] = fmt.Sprint(key)
			record, err := marshaler{}.Marshal("orders", msg)
			require.NoError(t, err)
			want, err := reference("orders").Partition(record, 100)
			require.NoError(t, err)
			got, err := newSchemaPartitioner("orders").Partition(record, 100)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	}
}
