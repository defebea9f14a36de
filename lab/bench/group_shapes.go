package main

import (
	"slices"
	"time"
)

// closeShapes are those in which Millrace has the least room. They run by default.
var closeShapes = []string{
	"no-keys/consumer", "500kB/consumer", "50-topics/consumer", "watermill-kafka/consumer", "database-sql/consumer", "sql/write",
}

func init() {
	closest, others := group{name: "shapes", rank: 70, timeLimit: 2 * time.Minute}, group{name: "shapes", rank: 71, optional: true, timeLimit: 10 * time.Minute}
	add := func(name string, ours, stock *side) {
		g := &others
		if slices.Contains(closeShapes, name) {
			g = &closest
		}
		g.measures = append(g.measures, measure{name, perSecond, ours, stock, atLeast(1)})
	}
	for _, c := range []struct {
		name   string
		change func(*shape)
		// written: the shape makes a difference to the writer.
		written bool
	}{
		{"100B", func(s *shape) { s.payload = 100 }, true},
		{"4kB", func(s *shape) { s.payload, s.events = 4_000, s.events/2 }, true},
		{"500kB", func(s *shape) { s.payload, s.events = 500_000, 1_500 }, true},
		{"0-headers", func(s *shape) { s.headers = 0 }, true},
		{"20-headers", func(s *shape) { s.headers = 20 }, true},
		{"hot-key", func(s *shape) { s.keys, s.events = 1, s.events/2 }, false},
		{"zipf-keys", func(s *shape) { s.zipf = true }, false},
		{"no-keys", noKeys, false},
		{"1-partition", func(s *shape) { s.partitions, s.events = 1, s.events/2 }, false},
		{"48-partitions", func(s *shape) { s.partitions = 48 }, false},
		{"50-topics", func(s *shape) { s.topics, s.events = 50, s.events*3 }, false},
	} {
		of, stream := ", "+c.name, standard(15_000).with(c.change)
		add(c.name+"/relay", drain("relay"+of, ourOutbox, standard(100_000).with(c.change)), drain("tuned forwarder"+of, quickOutbox, stream))
		add(c.name+"/consumer", consume("consumer"+of, ourConsumer, stream), consume("stock consumer"+of, stockConsumer, stream))
		if c.written {
			add(c.name+"/write", write("Writer.Add"+of, ourOutbox, throughPgx, writers, stream),
				write("forwarder's publisher"+of, quickOutbox, throughPgx, writers, stream))
		}
	}

	ours, stock := endToEnds(", 10% rollbacks", standard(10_000).with(func(s *shape) { s.rollbackEvery = 10 }))
	add("rollbacks/end-to-end", ours, stock)

	stream := standard(15_000)
	stockWrite := write("forwarder's publisher, pgx", quickOutbox, throughPgx, writers, stream)
	add("pgx/write", write("Writer.Add, pgx", ourOutbox, throughPgx, writers, stream), stockWrite)
	add("sql/write", write("enqueue in SQL", ourOutbox, throughEnqueue, writers, stream), stockWrite)
	add("database-sql/write", write("Writer.Add, database/sql", ourOutbox, throughStd, writers, stream),
		write("forwarder's publisher, database/sql", quickOutbox, throughStd, writers, stream))
	add("database-sql/consumer", consume("consumer, database/sql", ourConsumerOnStd, stream),
		consume("stock consumer, database/sql", stockConsumerOnStd, stream))
	add("watermill-kafka/consumer", consume("consumer through watermill-kafka", ourConsumerOnSarama, stream), consume("stock consumer", stockConsumer, stream))

	away, few := func(s *side) *side { return distant(s, time.Millisecond) }, standard(4_000)
	add("1ms-away/relay", away(drain("relay", ourOutbox, standard(100_000))), away(drain("tuned forwarder", quickOutbox, few)))
	add("1ms-away/consumer", away(consume("consumer", ourConsumer, stream)), away(consume("stock consumer", stockConsumer, few)))
	add("1ms-away/write", away(write("Writer.Add", ourOutbox, throughPgx, writers, few)),
		away(write("forwarder's publisher", quickOutbox, throughPgx, writers, few)))
	register(closest)
	register(others)
}
