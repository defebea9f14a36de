// Package middleware makes Watermill handlers take effect once.
//
// Each message gets a transaction that claims the event's id in processed_events. The
// claim, your changes and the events you add commit together. A repeat is acked without
// running the handler.
//
//	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory"})
//	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(reserve))
//
// [Consumer.Handle] wraps the handler. [Consumer.Subscriber] wraps the subscriber,
// so that a message which fails is kept in the inbox and comes back through the
// same router, middleware and handler, while only its own key waits.
//
// For handlers that you already have, and for cqrs processors, add
// [Consumer.Middleware] to the router and take the transaction with [Handler] or
// [InTx]. [Shared] and [Consumer.HandleBatch] put many messages in one transaction.
// [NewSQL] gives all of this with a *sql.Tx.
//
// Only what goes through the transaction happens once. A call to anything else can
// be repeated, so pass it the [millrace.IdempotencyKey].
package middleware
