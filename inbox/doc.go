// Package inbox keeps messages in PostgreSQL until they have been handled, in
// order by key, so that a failing message holds back its own key and nothing else.
//
// Package middleware uses the inbox by default. A message that succeeds never
// touches it. One that fails is stored with its error, later messages of its key
// queue behind it, and the partition moves on. Stored messages run through the
// same handler with backoff, as a [Policy] says and as the handler advises with
// [Permanent], [RetryAfter] and [Snooze]. One that runs out of attempts is a dead
// letter, and holds its key until someone retries or discards it through [Store].
//
// The inbox can also come first. A [Publisher] stores a message and drops
// repeats, which suits a webhook that must answer at once, and a [Subscriber]
// hands the stored messages to as many workers as you like.
package inbox
