package consume

import (
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The most that one fetch asks of a broker, and of a partition, before decompression.
const (
	maxFetchBytes     = 8 << 20
	maxPartitionBytes = 1 << 20
)

// errFetchTooLarge stops franz-go from decompressing the rest of a fetch. It keeps the
// batches that it has read, and fetches the others again.
var errFetchTooLarge = errors.New("the fetch is too large once decompressed")

// A fetchLimit keeps the fetches that a client has read, and that have not been polled,
// within the budget.
//
// Kafka limits a fetch by its compressed size, and franz-go decompresses all of it at
// once. So the size to ask for follows how much recent batches grew in memory. When
// the data suddenly compresses far better, decompression stops part of the way.
type fetchLimit struct {
	budget       *Budget
	decompressor kgo.Decompressor

	mu      sync.Mutex
	client  *kgo.Client
	brokers map[int32]bool
	// unpolled is the memory of the batches read since the last poll.
	unpolled int
	// These describe recent batches: their bytes on the wire, their bytes in memory,
	// and the largest in memory. Each poll halves the weight of those before it.
	fetched, expanded, largest int
}

var (
	_ kgo.HookNewClient      = (*fetchLimit)(nil)
	_ kgo.HookFetchBatchRead = (*fetchLimit)(nil)
)

func newFetchLimit(budget *Budget) *fetchLimit {
	// Until a batch has been seen, assume that records grow eightfold.
	return &fetchLimit{budget: budget, decompressor: kgo.DefaultDecompressor(), brokers: map[int32]bool{}, fetched: 1, expanded: 8}
}

func (l *fetchLimit) OnNewClient(client *kgo.Client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.client = client
	l.resize()
}

func (l *fetchLimit) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.brokers[broker.NodeID] = true
	if batch.NumRecords == 0 {
		return
	}
	memory := batch.UncompressedBytes + batch.NumRecords*taskOverhead
	l.unpolled += memory
	l.fetched += batch.CompressedBytes
	l.expanded += memory
	l.largest = max(l.largest, memory)
	l.resize()
}

// Decompress implements kgo.Decompressor. The first batch after a poll always passes,
// so the client makes progress.
func (l *fetchLimit) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if l.exceeded() {
		return nil, errFetchTooLarge
	}
	return l.decompressor.Decompress(src, codec)
}

// exceeded is true only well past what resize aims for. That allows for the one batch
// that each broker sends whatever its size, and for an estimate that is a little off.
func (l *fetchLimit) exceeded() bool {
	total, _ := l.budget.fetchBytes()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unpolled > 2*total+len(l.brokers)*l.largest
}

// polled must follow each poll, which takes all fetches out of the client.
func (l *fetchLimit) polled() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unpolled = 0
	l.fetched -= l.fetched / 2
	l.expanded -= l.expanded / 2
	l.largest /= 2
}

// resize sets the size of the next fetches. mu must be held.
func (l *fetchLimit) resize() {
	total, partition := l.budget.fetchBytes()
	growth := max(float64(l.expanded)/float64(l.fetched), 1)
	fetchBytes := min(float64(total)/growth/float64(max(len(l.brokers), 1)), maxFetchBytes)
	partitionBytes := min(float64(partition)/growth, maxPartitionBytes, fetchBytes)
	l.client.UpdateFetchMaxBytes(int32(fetchBytes)+1, int32(partitionBytes)+1)
}
