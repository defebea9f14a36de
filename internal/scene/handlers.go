package scene

// GoneHandler puts a Kafka handler of Orders on record, whose one instance last reported an
// hour ago, with a lag of 9,000.
func (s *Scene) GoneHandler(consumer, name string) {
	s.t.Helper()
	s.Exec(s.t, `WITH h AS (
			INSERT INTO {schema}.handlers (consumer, topic, group_id, name, stored_as, replayable, started_at)
			VALUES ($1, $3, $1, $2, $2, true, now() - interval '1 day') RETURNING id
		) INSERT INTO {schema}.handler_instances SELECT id, 'host/1/A', now() - interval '1 hour', '{"lag": 9000}' FROM h`, consumer, name, Orders)
}
