package main

import "context"

// Each target that may be out of reach has two rows here. "-ceiling" is the bare
// database work beside the target's baseline: no consumer's ratio can pass it.
// "-reached" is the share of the bare rate that Millrace gets. "-on-kafka" is the
// ceiling once each message is also read from Kafka and crosses Watermill's router.
func init() {
	g := group{name: "bounds", rank: 45, optional: true}
	add := func(name string, ours, bound, baseline *side) {
		g.measures = append(g.measures,
			measure{name + "-reached", perSecond, ours, bound, target{}},
			measure{name + "-ceiling", perSecond, bound, baseline, target{}})
	}
	alone := bareAlone.side("bare transactions", standard(20_000))
	add("defaults", ourDefaults, alone, stockDefaults)
	g.measures = append(g.measures, measure{"hand-written-ceiling", perSecond, alone, handWritten, target{}})
	add("default-pool", ourOnDefaultPool, onDefaultPool(alone), handWrittenOnDefaultPool)
	add("1ms-to-database", ourAway, awayFromDatabase(bareAlone.side("bare transactions", standard(12_000))), stockAway)
	add("shared", ourShared, bareShared.side("bare shared transactions", standard(50_000)), stockDefaults)
	add("hot-key", ourHotKey, bareShared.side("bare shared transactions, one key", standard(12_000).with(oneKey)), stockHotKey)
	add("batch", ourBatches, bareBatch.side("bare batches", standard(150_000)), stockDefaults)
	add("end-to-end-defaults", ourEndToEnd, bareAlone.endToEnd("writers and bare transactions", standard(8_000)), stockEndToEnd)
	add("end-to-end-shared", ourSharedEndToEnd, bareShared.endToEnd("writers and bare shared transactions", standard(10_000)), stockEndToEnd)

	onKafka := func(name string, baseline, bound *side) {
		bound.bound = true
		g.measures = append(g.measures, measure{name + "-on-kafka", perSecond, bound, baseline, target{}})
	}
	aloneOnKafka := consume("bare transactions on Kafka", bareAlone.onKafka(), standard(16_000))
	batchesOnKafka := consume("bare batches on Kafka", bareBatch.onKafka(), standard(150_000))
	onKafka("defaults", stockDefaults, aloneOnKafka)
	onKafka("hand-written", handWritten, aloneOnKafka)
	onKafka("shared", stockDefaults, consume("bare shared transactions on Kafka", bareShared.onKafka(), standard(50_000)))
	onKafka("batch", stockDefaults, batchesOnKafka)
	onKafka("batch-tuned", tunedBatches, batchesOnKafka)
	onKafka("end-to-end-defaults", stockEndToEnd, endToEnd("the relay and bare transactions", pruningOutbox, bareAlone.onKafka(), standard(8_000)))
	onKafka("end-to-end-shared", stockEndToEnd, endToEnd("the relay and bare shared transactions", pruningOutbox, bareShared.onKafka(), standard(10_000)))
	g.measures = append(g.measures,
		measure{"enqueue-ceiling", perSecond, bareEnqueue(), write("forwarder's publisher, pgx", quickOutbox, throughPgx, writers, standard(15_000)), target{}})
	register(g)
}

// bareEnqueue calls a function that only draws a seq safely and stores the event.
func bareEnqueue() *side {
	s := ourOutbox
	s.settings = "Bare enqueue: a PL/pgSQL function with one INSERT, which packs the headers and checks no argument."
	s.create = func(ctx context.Context, t *trial) error {
		return t.exec(ctx, `CREATE OR REPLACE FUNCTION enqueue(topic text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
				id text DEFAULT NULL, deliver_at timestamptz DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
			BEGIN
				INSERT INTO outbox (seq, id, topic, key, headers, payload)
				VALUES (outbox_next((SELECT high FROM outbox_cursor ORDER BY high DESC LIMIT 1)), id, topic, key,
					substr(array_send(ARRAY(SELECT ARRAY[h.key, h.value] FROM jsonb_each_text(headers) h)), 29), payload);
				RETURN id;
			END $$`)
	}
	bound := write("bare enqueue", s, throughEnqueue, writers, standard(15_000))
	bound.bound = true
	return bound
}
