package wire

import "context"

// The ways to hash a key to a partition, as a schema's settings name them.
const (
	JavaPartitioner   = "java"
	SaramaPartitioner = "sarama"
)

type partitionerKey struct{}

// WithPartitioner returns a context in which a publisher that was given no
// partitioner of its own uses this one. A relay passes its schema's this way.
func WithPartitioner(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, partitionerKey{}, name)
}

// PartitionerOf returns the partitioner in ctx, or "".
func PartitionerOf(ctx context.Context) string {
	name, _ := ctx.Value(partitionerKey{}).(string)
	return name
}
