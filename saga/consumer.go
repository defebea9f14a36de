package saga

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/middleware"
)

// consumer is a middleware.Consumer of either driver. All other code in this package is
// the same for both.
type consumer interface {
	SubscriberFor(handler string, sub message.Subscriber) message.Subscriber
	// alone gives each message a transaction of its own, which has no connection yet.
	alone(fn handleFunc) message.NoPublishHandlerFunc
	batched(cfg middleware.BatchConfig, fn handleFunc) message.NoPublishHandlerFunc
	// checkTx fails unless a function that takes a transaction of that type can be given one.
	checkTx(txType reflect.Type) error
}

type handleFunc func(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message) error

type consumerOf[T any] struct{ *middleware.Consumer[T] }

// openConsumer is middleware.New or middleware.NewSQL, with its pool.
type openConsumer func(middleware.Config) (consumer, error)

func opener[Pool, T any](pool Pool, open func(Pool, middleware.Config) (*middleware.Consumer[T], error)) openConsumer {
	return func(cfg middleware.Config) (consumer, error) {
		c, err := open(pool, cfg)
		return consumerOf[T]{c}, err
	}
}

func (c consumerOf[T]) alone(fn handleFunc) message.NoPublishHandlerFunc {
	return c.HandleLazy(func(ctx context.Context, _ func() (T, error), msg *message.Message) error {
		return fn(ctx, engine.AttemptIn(ctx).HandlerTx(), []*message.Message{msg})
	})
}

func (c consumerOf[T]) batched(cfg middleware.BatchConfig, fn handleFunc) message.NoPublishHandlerFunc {
	return c.HandleBatch(cfg, func(ctx context.Context, _ T, msgs []*message.Message) error {
		return fn(ctx, engine.AttemptIn(msgs[0].Context()).HandlerTx(), msgs)
	})
}

func (consumerOf[T]) checkTx(txType reflect.Type) error {
	switch txType {
	case nil, reflect.TypeFor[T]():
		return nil
	case reflect.TypeFor[pgx.Tx]():
		return fmt.Errorf("takes a %v, but the pool is database/sql's; take a *sql.Tx", txType)
	case reflect.TypeFor[*sql.Tx]():
		return fmt.Errorf("takes a %v, but the pool is pgx's; use the constructor whose name ends in SQL", txType)
	default:
		return fmt.Errorf("takes a %v for its transaction, and must take a %v", txType, reflect.TypeFor[T]())
	}
}
