package check

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace-go/millrace/internal/wire"
)

// Subscriptions keeps one subscriber from consuming a topic twice. Both
// consumers would be members of one group, so Kafka would give each a part of
// the partitions, and each handler would silently miss the other's events.
//
// The zero value is ready to use.
type Subscriptions struct {
	mu     sync.Mutex
	topics map[string]context.Context
}

// Claim reserves a topic until ctx ends.
func (s *Subscriptions) Claim(ctx context.Context, group, topic string) error {
	if err := wire.CheckTopic(topic); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if holder, ok := s.topics[topic]; ok && holder.Err() == nil {
		return fmt.Errorf("group %q already consumes topic %q through this Subscriber, and two handlers in one group "+
			"would each miss some events: give each handler its own Subscriber with its own Group", group, topic)
	}
	if s.topics == nil {
		s.topics = map[string]context.Context{}
	}
	s.topics[topic] = ctx
	return nil
}
