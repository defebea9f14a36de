// Package millracetest tests services that use Millrace, on a real PostgreSQL and
// with nothing to set up.
//
//	func TestReserve(t *testing.T) {
//		t.Parallel()
//		env := millracetest.New(t, `CREATE TABLE stock (product text, free int)`)
//		millracetest.CheckHandler(env, reserve, millracetest.Message(outbox.Event{Key: "order-1", Payload: payload}))
//		env.RequireEvents("stock", outbox.Event{Type: "stock.reserved"})
//	}
//
// [New] gives a test a database and a broker of its own, so schema names, table
// names and topics are the ones that the service has in production. [CheckHandler]
// takes a handler through the failures that it will meet, and shows the writes that
// escape its transaction. [Env.RequireEvents] looks at what was added to the outbox.
//
// [Env.Serve] runs a whole service. [Env.Add] sends it events, [Env.WaitFor] waits for
// their effects, and [Env.DeadLetters] has those that it gave up on. [Env.StartRelay],
// [Env.Subscriber] and [Env.Run] are for a router of your own.
//
// The databases are on the server that DATABASE_URL names, whose role needs
// CREATEDB. If that is unset, the first test starts a private server, which is
// downloaded if none is installed and is gone when the test binary ends.
package millracetest
