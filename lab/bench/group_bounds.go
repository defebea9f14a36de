package main

// Each target that may be out of reach has two rows here. "-ceiling" is the bare
// database work beside the target's baseline: no consumer's ratio can pass it.
// "-reached" is the share of the bare rate that Millrace gets.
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
	register(g)
}
