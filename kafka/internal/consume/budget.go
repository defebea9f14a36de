package consume

import "sync/atomic"

// minFetchBytes keeps fetches worth their round trips, however small a share is.
const minFetchBytes = 64 << 10

// Budget is the memory that all subscriptions of a Subscriber may fill with records,
// counted after decompression. It is safe for concurrent use.
//
// While there is room, any partition may use it. Past the limit, only a partition
// below its equal share may read on. So partitions that are stuck can hold the whole
// limit and starve no other, and all together stay near twice the limit at worst.
type Budget struct {
	limit int
	// used is the cost of all tasks.
	used atomic.Int64

	partitions, subscriptions atomic.Int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(limit int) *Budget { return &Budget{limit: limit} }

// full reports whether a partition that holds cost has read far enough ahead. A paused
// one must fall well below the limits, or it would fetch a few records at a time.
func (b *Budget) full(cost int, paused bool) bool {
	limit := b.limit
	if paused {
		limit -= limit / 4
	}
	return b.used.Load() > int64(limit) && cost > share(limit, &b.partitions)
}

// fetchBytes returns how much one subscription should have in fetches that it has not
// yet polled, and how much of that should be for one partition.
func (b *Budget) fetchBytes() (total, partition int) {
	total = max(share(b.limit/4, &b.subscriptions), minFetchBytes)
	if b.used.Load() < int64(b.limit/2) {
		return total, total
	}
	// Each partition can pass its share by one fetch, so fetches shrink as room runs out.
	return total, min(total, max(share(b.limit/2, &b.partitions), minFetchBytes))
}

func share(bytes int, among *atomic.Int64) int { return bytes / int(max(among.Load(), 1)) }
