package main

import "time"

// The headline's sides. The sizes give each about a second of timed work.
var (
	ourDefaults   = consume("consumer", ourConsumer, standard(16_000))
	stockDefaults = consume("stock consumer", stockConsumer, standard(10_000))
	handWritten   = consume("hand-written claim", handWrittenConsumer, standard(12_000))

	ourShared   = consume("shared transactions", sharedConsumer, standard(50_000))
	ourHotKey   = consume("shared transactions, one key", sharedConsumer, standard(12_000).with(oneKey))
	stockHotKey = consume("stock consumer, one key", stockConsumer, standard(3_000).with(oneKey))

	ourBatches   = consume("a statement a batch", batchConsumer, standard(150_000))
	tunedBatches = consume("tuned batch baseline", tunedBatchConsumer, standard(150_000))

	ourEndToEnd, stockEndToEnd = endToEnds("", standard(8_000))
	ourSharedEndToEnd          = endToEnd("Millrace, shared transactions", pruningOutbox, sharedConsumer, standard(10_000))
)

func oneKey(s *shape) { s.keys = 1 }
func noKeys(s *shape) { s.keyless = true }

func init() {
	ourKeyless := consume("shared transactions, no keys", sharedConsumer, standard(36_000).with(noKeys))
	stockKeyless := consume("stock consumer, no keys", stockConsumer, standard(10_000).with(noKeys))
	register(group{name: "headline", rank: 1, precise: true, timeLimit: 280 * time.Second, measures: []measure{
		{"defaults-hand-written", perSecond, ourDefaults, handWritten, atLeast(1.6)},
		{"defaults-stock", perSecond, ourDefaults, stockDefaults, atLeast(2)},
		{"shared-stock", perSecond, ourShared, stockDefaults, atLeast(6)},
		{"batch-stock", perSecond, ourBatches, stockDefaults, atLeast(18)},
		{"batch-tuned", perSecond, ourBatches, tunedBatches, atLeast(0.75)},
		{"shared-hot-key", perSecond, ourHotKey, stockHotKey, atLeast(4)},
		{"shared-no-keys", perSecond, ourKeyless, stockKeyless, atLeast(4)},
		{"end-to-end-defaults", perSecond, ourEndToEnd, stockEndToEnd, atLeast(1.3)},
		{"end-to-end-shared", perSecond, ourSharedEndToEnd, stockEndToEnd, atLeast(2)},
	}})
}
