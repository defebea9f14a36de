package middleware_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/middleware"
)

// Messages fail at random and are sent more than once, consumers come and go, and
// an operator retries and discards. The model is the list of each key's messages:
// its effects must be that list, less what was discarded.
func TestEachKeysEffectsComeOnceAndInOrder(t *testing.T) {
	t.Parallel()
	for seed, c := range []struct {
		name                 string
		driver               driver
		stock, batch, shared bool
	}{
		{name: "kafka", driver: onPgx},
		{name: "kafka in batches", driver: onPgx, batch: true},
		{name: "watermill-kafka on database/sql", driver: onSQL("pgx"), stock: true},
		{name: "kafka in shared transactions", driver: onPgx, shared: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			r := newRig(t, testenv.DB(t), c.driver)
			brokers, topic, group := testenv.Brokers(t), testenv.Topic(t, 4), testenv.Name(t)
			publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers})
			require.NoError(t, err)
			defer publisher.Close()

			var mu sync.Mutex
			failures := map[string]int{}
			flaky := r.effectThen(func(_ context.Context, m *message.Message) error {
				mu.Lock()
				defer mu.Unlock()
				if failures[m.UUID]--; failures[m.UUID] < 0 {
					return nil
				} else if failures[m.UUID]%4 == 3 {
					panic("broken")
				}
				return errBroken
			})
			join := func() func() {
				var sub message.Subscriber
				if c.stock {
					sub, err = wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Group: group})
				} else {
					sub, err = kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: group, Logger: testenv.Logger(t)})
				}
				require.NoError(t, err)
				once := r.once()
				h := once.Handle(flaky)
				if c.batch {
					h = once.HandleBatch(middleware.BatchConfig{}, each(flaky))
				}
				if c.shared {
					h = once.Handle(flaky, middleware.Shared())
				}
				return testenv.RunRouter(r.t, func(router *message.Router) { router.AddConsumerHandler("reserve", topic, once.Subscriber(sub), h) })
			}
			discarded := map[string]bool{}
			operate := func() {
				letters, err := r.dead.List(t.Context(), inbox.Filter{}, inbox.Page{})
				require.NoError(t, err)
				for _, l := range letters {
					if random.IntN(3) == 0 {
						n, err := r.dead.Discard(t.Context(), inbox.Filter{ID: l.ID})
						require.NoError(t, err)
						discarded[l.EventID] = n == 1
					} else {
						_, err := r.dead.Retry(t.Context(), inbox.Filter{ID: l.ID})
						require.NoError(t, err)
					}
				}
			}

			var sent []*message.Message
			model := map[string][]string{}
			instances := []func(){join(), join()}
			for round := range 8 {
				var wave []*message.Message
				for range 60 {
					m := msg(fmt.Sprint("key", random.IntN(20)), fmt.Sprint(len(sent)))
					sent, wave = append(sent, m), append(wave, m)
					model[millrace.Key(m)] = append(model[millrace.Key(m)], m.UUID)
					if random.IntN(8) == 0 {
						mu.Lock()
						failures[m.UUID] = 1 + random.IntN(8)
						mu.Unlock()
					}
					if random.IntN(4) == 0 {
						wave = append(wave, sent[random.IntN(len(sent))])
					}
				}
				require.NoError(t, publisher.Publish(topic, wave...))
				r.until(fmt.Sprintf(`(SELECT count(*) FROM {schema}.processed_events) + (SELECT count(*) FROM {schema}.inbox) > %d`, len(sent)-50))
				if operate(); round%3 == 1 {
					instances[0]()
					instances = append(instances[1:], join())
				}
			}
			for deadline := time.Now().Add(patience); r.Int(t, `SELECT count(*) FROM {schema}.processed_events`) < int64(len(sent)); {
				require.True(t, time.Now().Before(deadline), "messages are stuck")
				r.until(inboxAtRest)
				operate()
			}
			r.until(inboxEmpty)

			require.NotEmpty(t, discarded)
			for key, ids := range model {
				want := []string{}
				for _, id := range ids {
					if !discarded[id] {
						want = append(want, id)
					}
				}
				require.Equal(t, want, r.strings(`SELECT id FROM {schema}.effects WHERE key = $1 ORDER BY n`, key), key)
			}
		})
	}
}
