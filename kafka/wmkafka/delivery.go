package wmkafka

import (
	"context"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/wire"
)

// A delivery is a message's context, and its [flow.Delivery]. It lets the consumer look a
// partition's next messages up together, although they are sent one at a time.
type delivery struct {
	context.Context
	partition *partition
	offset    int64
}

var _ flow.Delivery = (*delivery)(nil)

func (d *delivery) Value(key any) any {
	if _, ok := key.(flow.ContextKey); ok {
		return d
	}
	return d.Context.Value(key)
}

func (*delivery) Widen(int)       {}
func (*delivery) Next()           {}
func (*delivery) Stale() bool     { return false }
func (*delivery) Drains() bool    { return false }
func (d *delivery) Order() uint64 { return d.partition.order }

func (d *delivery) Upcoming(n int) (upcoming []flow.Upcoming) {
	for _, record := range *d.partition.claim.taken.Load() {
		if record.Offset > d.offset && len(upcoming) < n {
			upcoming = append(upcoming, flow.Upcoming{UUID: uuidOf(record), Key: string(record.Key)})
		}
	}
	return upcoming
}

func uuidOf(record *sarama.ConsumerMessage) (uuid string) {
	for _, h := range record.Headers {
		if string(h.Key) == wire.HeaderID {
			uuid = string(h.Value)
		}
	}
	return uuid
}

// maxTaken bounds what is read ahead beyond sarama's own buffer.
const maxTaken = 32

// A visibleClaim takes sarama's records several at a time, so that the next ones can be seen.
type visibleClaim struct {
	sarama.ConsumerGroupClaim
	records chan *sarama.ConsumerMessage
	// taken has the records that are being passed on.
	taken atomic.Pointer[[]*sarama.ConsumerMessage]
}

func (c *visibleClaim) Messages() <-chan *sarama.ConsumerMessage { return c.records }

// run passes the records on until they end, or ctx does.
func (c *visibleClaim) run(ctx context.Context) {
	defer close(c.records)
	fetched := c.ConsumerGroupClaim.Messages()
	for {
		var taken []*sarama.ConsumerMessage
		select {
		case first, open := <-fetched:
			if !open {
				return
			}
			taken = append(taken, first)
		case <-ctx.Done():
			return
		}
		for range min(len(fetched), maxTaken-1) {
			taken = append(taken, <-fetched)
		}
		c.taken.Store(&taken)
		for _, record := range taken {
			select {
			case c.records <- record:
			case <-ctx.Done():
				return
			}
		}
		// A record shares its memory with a whole fetch, which an idle partition must not keep.
		c.taken.Store(new([]*sarama.ConsumerMessage))
	}
}
