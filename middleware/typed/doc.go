// Package typed hands each event to the handler of its type, decoded and brought
// up to the current version of its schema.
//
// [Define] names a type and its oldest version, and [Upcast] adds each later one
// with the function that leads to it. The compiler checks that the chain fits:
//
//	var (
//		placedV1 = typed.Define[PlacedV1]("order.placed", 1)
//		placed   = typed.Upcast(placedV1, 2, toCents)
//	)
//
// [Handler] joins handlers into one function for middleware.Consumer.Handle, with
// a pgx.Tx or a *sql.Tx:
//
//	handle, err := typed.Handler(typed.Config{}, typed.On(placed, reserve))
//
// Payloads are JSON, unless [Type.With] gives a type another codec.
//
// An event that cannot be understood is never guessed at or dropped. It becomes a
// dead letter, which holds back its key until it is retried or discarded. Kafka's
// tombstones go to [OnTombstone].
package typed
