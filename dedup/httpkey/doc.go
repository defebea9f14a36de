// Package httpkey makes an HTTP request take effect once, however often the client
// sends it. It follows the IETF draft "The Idempotency-Key HTTP Header Field".
//
// A client that gets no answer cannot know whether its order was placed. So it
// puts a key of its own choosing in the Idempotency-Key header, and repeats the
// request with that key until it has an answer.
//
//	keys, err := httpkey.New(pool, httpkey.Config{Caller: accountID})
//	mux.Handle("POST /orders", keys.Handle(placeOrder))
//
// The handler is given a transaction. Its changes, its events and its response
// commit together, and only then is the response sent. A repeat gets that response
// again, with the header Idempotent-Replayed, and the handler does not run. A
// repeat gets 409 while the first is running, and another request with the same
// key gets 422.
//
// If the handler fails, nothing is kept and the key is free again. Return [Refuse]
// to fail with a 4xx answer.
//
// Only what goes through the transaction happens once. A call to anything else can
// be repeated, so pass it the [millrace.IdempotencyKey].
package httpkey
