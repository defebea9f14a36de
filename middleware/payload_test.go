package middleware_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"

	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestALargePayloadThatAHandlerChangesIsWholeForEveryoneElse(t *testing.T) {
	t.Parallel()
	const size = 100_000
	for name, subscriber := range map[string]func(*testing.T) message.Subscriber{
		"kafka":           func(t *testing.T) message.Subscriber { return kafkaSubscriber(t, 0) },
		"watermill-kafka": saramaSubscriber,
	} {
		t.Run(name, func(t *testing.T) {
			r := pgxRig(t)
			large := msg("k", "0")
			large.Payload = bytes.Repeat([]byte("a"), size)
			runs := 0
			once := r.once()
			handle := once.Handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
				runs++
				assert.Equal(t, size, bytes.Count(m.Payload, []byte("a")), "run %d", runs)
				clear(m.Payload)
				switch {
				case runs <= 2:
					return &pgconn.PgError{Code: pgerrcode.DeadlockDetected} // it runs again from memory
				case middleware.Attempt(ctx) == 1:
					return errBroken // it runs again from the inbox
				}
				return r.effect(ctx, tx, m)
			})
			r.consumeFrom(subscriber(t), once, func(m *message.Message) error {
				err := handle(m)
				assert.Equal(t, size, bytes.Count(m.Payload, []byte("a")), "as a middleware further out sees it")
				return err
			}, []*message.Message{large})
			r.awaitInOrder(1)
		})
	}
}
