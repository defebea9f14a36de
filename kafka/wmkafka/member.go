package wmkafka

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/expiry"
	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
)

const (
	// drainTimeout is how long a handler has to finish once its group rebalances.
	drainTimeout = 5 * time.Second
	// idleInterval is how long a partition must be quiet before its tail is looked at.
	idleInterval = time.Second
)

// A member stands between watermill-kafka and the consumer of one topic. It adds what
// watermill-kafka lacks: it lets a partition go although its message is not acked,
// reports records that expired unread, and commits past transaction markers.
type member struct {
	log     topicLog
	expired *expiry.Reporter
	// partitions holds the latest *partition for each id.
	partitions sync.Map
}

// A partition lasts for one sarama claim.
type partition struct {
	session sarama.ConsumerGroupSession
	claim   *visibleClaim
	// order is that of its deliveries.
	order uint64

	// mu is held while a message is out, and guards next.
	mu sync.Mutex
	// next is the offset after all that has been acked. It is negative until known.
	next int64
}

// advance lets the group commit next. mu must be held.
func (p *partition) advance(next int64) {
	p.next = max(p.next, next)
	p.session.MarkOffset(p.claim.Topic(), p.claim.Partition(), p.next, "")
}

// claimHook is watermill-kafka's tracer, its only way to show sarama's claims. With a
// consumer group it calls just the one method.
type claimHook struct {
	stock.SaramaTracer
	member *member
	// beforeConnect is called each time that watermill-kafka is about to join the group anew.
	beforeConnect func()
}

var reconnectBackoff = pause.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}

// paceReconnects returns a function that waits longer each time, while it is called in quick
// succession. watermill-kafka reconnects at once after an error such as a missing ACL.
func paceReconnects(ctx context.Context) func() {
	var failures int
	var last time.Time
	return func() {
		if time.Since(last) > 2*reconnectBackoff.Max {
			failures = 0
		} else {
			failures++
			pause.For(ctx, reconnectBackoff.After(failures))
		}
		last = time.Now()
	}
}

func (h claimHook) WrapConsumerGroupHandler(inner sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	h.beforeConnect()
	return claimHandler{ConsumerGroupHandler: inner, member: h.member}
}

type claimHandler struct {
	sarama.ConsumerGroupHandler
	member *member
}

func (h claimHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	visible := &visibleClaim{ConsumerGroupClaim: claim, records: make(chan *sarama.ConsumerMessage)}
	p := &partition{session: session, claim: visible, order: flow.NewOrder(), next: claim.InitialOffset()}
	if err := h.member.findStart(p); err != nil {
		return err
	}
	h.member.partitions.Store(claim.Partition(), p)

	ctx, cancel := context.WithCancel(session.Context())
	var background sync.WaitGroup
	background.Go(func() { h.member.skipMarkers(ctx, p) })
	background.Go(func() { visible.run(ctx) })
	err := h.ConsumerGroupHandler.ConsumeClaim(session, visible)
	cancel()
	background.Wait()
	// An Ack that came just before a shutdown must be marked before the last commit.
	p.mu.Lock()
	defer p.mu.Unlock()
	return err
}

// findStart runs before a partition's first message. sarama starts at the oldest
// record both for a new group and, without a word, when the committed one has expired.
// An expiry in mid-claim ends the session, and so comes here too.
func (m *member) findStart(p *partition) error {
	if p.next != sarama.OffsetOldest {
		return nil
	}
	id := p.claim.Partition()
	committed, err := m.log.committed(id)
	if err != nil {
		return err
	}
	p.next, err = m.log.start(id)
	if err != nil {
		return err
	}
	if committed >= 0 && committed < p.next {
		m.expired.Report(id, committed, p.next)
		p.advance(p.next)
	}
	return nil
}

// skipMarkers moves an idle partition past transaction markers and aborted records.
// sarama drops those unseen, so the group would never reach the end of the log.
func (m *member) skipMarkers(ctx context.Context, p *partition) {
	for before := int64(-1); pause.For(ctx, idleInterval); {
		if !p.mu.TryLock() {
			continue
		}
		next := p.next
		p.mu.Unlock()
		idle := next == before
		before = next
		if !idle || next >= p.claim.HighWaterMarkOffset() {
			continue
		}
		// After an error, which sarama's own fetches meet and log too, the next round asks again.
		end, err := m.log.endOfMarkers(p.claim.Partition(), next)
		if err == nil && end > next {
			p.mu.Lock()
			p.advance(end)
			p.mu.Unlock()
			before = end
		}
	}
}

// forwardAll passes watermill-kafka's messages on, until it closes their channel. It
// sends one message of a partition at a time.
func (m *member) forwardAll(messages <-chan *message.Message, out chan<- *message.Message) {
	var running sync.WaitGroup
	for inner := range messages {
		id, _ := stock.MessagePartitionFromCtx(inner.Context())
		p, _ := m.partitions.Load(id)
		running.Go(func() { p.(*partition).forward(inner, out) })
	}
	running.Wait()
}

// forward delivers a copy of inner, and answers inner as the consumer answers the copy.
func (p *partition) forward(inner *message.Message, out chan<- *message.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	offset, _ := stock.MessagePartitionOffsetFromCtx(inner.Context())
	switch acked := p.deliver(inner, offset, out); {
	case acked:
		p.advance(offset + 1)
		inner.Ack()
	case p.session.Context().Err() != nil:
		// Only an Ack makes watermill-kafka let the partition go. It marks no offset once
		// the session has ended, so the message comes again to the next owner.
		inner.Ack()
	default:
		inner.Nack()
	}
}

// deliver reports whether the consumer acked a copy of inner.
func (p *partition) deliver(inner *message.Message, offset int64, out chan<- *message.Message) bool {
	ctx, cancel := context.WithCancel(inner.Context())
	defer cancel()
	msg := inner.Copy()
	msg.Payload = bytes.Clone(inner.Payload)
	msg.SetContext(&delivery{Context: ctx, partition: p, offset: offset})

	// The session also ends with the subscription.
	leaving := p.session.Context()
	if leaving.Err() != nil {
		return false
	}
	select {
	case out <- msg:
	case <-leaving.Done():
		return false
	case <-ctx.Done():
		return false
	}

	stop := context.AfterFunc(leaving, func() {
		pause.For(ctx, drainTimeout)
		cancel()
	})
	defer stop()
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	// Nack is false only if an Ack came first.
	return !msg.Nack()
}
