package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/kafka"
)

// Subscriber returns a subscriber in the consumer group of a handler that you add to
// [Of.Router] yourself. Wrap it and the handler with [Of.Consumer] for each event to take effect once.
func (s *Of[T]) Subscriber(handler string) message.Subscriber {
	return &subscriber{all: s.subscribers, handler: setting.Trim(handler)}
}

// subscribers has every subscription of a service. Each has a subscriber of its own.
type subscribers struct {
	cfg *Config

	mu     sync.Mutex
	opened []subscription
}

type subscription struct {
	message.Subscriber
	owner        *subscriber
	group, topic string
}

// forSagas returns a subscriber for the handlers that package saga names after their topics.
func (all *subscribers) forSagas() message.Subscriber { return &subscriber{all: all, sagas: true} }

func (all *subscribers) open(owner *subscriber, topic string) (message.Subscriber, error) {
	handler, group := owner.names(topic)
	cfg := kafka.SubscriberConfig{
		Brokers: all.cfg.Kafka.Brokers, TLS: all.cfg.Kafka.TLS, SASL: all.cfg.Kafka.SASL, ClientID: all.cfg.Kafka.ClientID,
		Group:        group,
		DrainTimeout: all.cfg.DrainTimeout,
		Logger:       all.cfg.Logger,
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, other := range all.opened {
		if other.group == cfg.Group && other.topic == topic {
			return nil, fmt.Errorf("two handlers of topic %q have the group %q, and would each miss some events: give each its own name", topic, cfg.Group)
		}
	}
	sub, err := all.newSubscriber(handler, topic, cfg)
	if err != nil {
		return nil, fmt.Errorf("handler %q: %w", handler, err)
	}
	all.opened = append(all.opened, subscription{sub, owner, cfg.Group, topic})
	return sub, nil
}

func (all *subscribers) newSubscriber(handler, topic string, cfg kafka.SubscriberConfig) (message.Subscriber, error) {
	if all.cfg.Subscriber == nil {
		return kafka.NewSubscriber(cfg)
	}
	sub, err := all.cfg.Subscriber(handler, topic, cfg)
	if sub == nil && err == nil {
		return nil, errors.New("the function in Config.Subscriber returned no subscriber")
	}
	return sub, err
}

func (all *subscribers) list() []subscription {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.opened)
}

// topics returns those that are consumed, in order.
func (all *subscribers) topics() (topics []string) {
	for _, s := range all.list() {
		topics = append(topics, s.topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// close closes, side by side, the subscriptions of one owner, or all if it is nil.
func (all *subscribers) close(owner *subscriber) error {
	opened := all.list()
	errs := make([]error, len(opened))
	var closing sync.WaitGroup
	for i, s := range opened {
		if owner == nil || s.owner == owner {
			closing.Go(func() { errs[i] = s.Close() })
		}
	}
	closing.Wait()
	return errors.Join(errs...)
}

// subscriber is what the router gets. It makes the real one once the topic is known.
type subscriber struct {
	all     *subscribers
	handler string
	sagas   bool
}

// names returns the handler's name in the router, and its consumer group.
func (s *subscriber) names(topic string) (handler, group string) {
	if s.sagas {
		return "saga:" + topic, s.all.cfg.Name + ".saga." + topic
	}
	return s.handler, s.all.cfg.Name + "." + s.handler
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	sub, err := s.all.open(s, topic)
	if err != nil {
		return nil, err
	}
	return sub.Subscribe(ctx, topic)
}

func (s *subscriber) Close() error { return s.all.close(s) }
