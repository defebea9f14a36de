package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Hurry has later subscriptions retry at once, where franz-go would wait for seconds.
func (s *Subscriber) Hurry() {
	s.cfg.Options = append(s.cfg.Options, kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))
}

// Observe gives the clients of later subscriptions a hook.
func (s *Subscriber) Observe(hook kgo.Hook) {
	s.cfg.Options = append(s.cfg.Options, kgo.WithHooks(hook))
}

// RefreshTopic does now what the Publisher does twice a minute.
func (p *Publisher) RefreshTopic(name string) error {
	return p.producer.RefreshTopic(name)
}
