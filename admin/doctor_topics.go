package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/outbox"
)

// window is how long repeats are recognised, and whose setting that is.
type window struct {
	length time.Duration
	whose  string
}

func (a *Admin) checkTopics(ctx context.Context, cfg DoctorConfig) (found []Finding) {
	if cfg.Broker == nil {
		return []Finding{{Check: "topics", Level: Skipped, Summary: "Topics: checked with --brokers"}}
	}
	names, err := a.Outbox.Topics(ctx, cfg.Relay.Format)
	if err != nil {
		return []Finding{failed("topics", err)}
	}
	for _, name := range cfg.Topics {
		names = append(names, setting.Unquote(name))
	}
	slices.Sort(names)
	if len(names) == 0 {
		return []Finding{{Check: "topics", Level: Skipped, Summary: "Topics: the outbox is empty; name some with --topic"}}
	}
	dedup, err := a.dedupWindow(ctx, cfg.DedupWindow)
	if err != nil {
		return []Finding{failed("topics", err)}
	}
	for _, name := range slices.Compact(names) {
		topic, err := cfg.Broker.DescribeTopic(ctx, name)
		if err != nil {
			return append(found, Finding{
				Check: "broker", Level: Problem, Summary: "The brokers could not be asked", Cause: display.Lines(err.Error()),
				Remedy: "See that Kafka is up at the addresses given, and that TLS and SASL are set as it expects.",
			})
		}
		found = append(found, checkTopic(topic, dedup)...)
	}
	return found
}

func (a *Admin) dedupWindow(ctx context.Context, given time.Duration) (window, error) {
	if given > 0 {
		return window{given, "consumers keep their claims"}, nil
	}
	var consumer string
	w := window{store.DefaultRetention, "by default consumers keep their claims"}
	b := a.schema.Snapshot()
	store.ShortestRetention(b, &consumer, &w.length)
	err := b.Commit(ctx, a.db)
	if consumer != "" {
		w.whose = "consumer " + display.Line(consumer) + " keeps its claims"
	}
	return w, err
}

func checkTopic(t outbox.TopicInfo, dedup window) (found []Finding) {
	add := func(check string, level Level, summary, cause, remedy string) {
		found = append(found, Finding{check, t.Name, level, "Topic " + display.Line(t.Name) + " " + summary, cause, remedy})
	}
	alter := func(setting string, value any) string {
		return fmt.Sprintf("`kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic %s --add-config %s=%v`", display.Shell(t.Name), setting, value)
	}
	switch {
	case t.Missing:
		add("topic-missing", Problem, "does not exist", "Its events are parked until it does, unless the brokers create topics on first use.",
			"Run `kafka-topics.sh --bootstrap-server HOST:PORT --create --topic "+display.Shell(t.Name)+"`. Parked events then go out by themselves.")
		return found
	case t.Err != nil:
		add("topic-access", Warning, "could not be checked", display.Lines(t.Err.Error()),
			"See that the name is valid, and that this user has Describe and DescribeConfigs on it.")
		return found
	}

	if t.MaxBytes > 0 && t.MaxBytes < min(t.PublisherMaxBytes, 1<<20) {
		add("topic-size", Warning, fmt.Sprintf("takes records of only %s bytes", display.Number(t.MaxBytes)),
			fmt.Sprintf("The outbox takes events of up to %s bytes, so a large one would commit and then be parked.", display.Number(outbox.MaxEventBytes)),
			"Run "+alter("max.message.bytes", t.PublisherMaxBytes+12)+".") // a batch's offset and length
	}
	if t.Compacted {
		add("topic-compaction", Warning, "is compacted",
			"Kafka keeps only a key's last record, so a consumer that is behind skips events.",
			"Unless each event carries its key's whole state, run "+alter("cleanup.policy", "delete")+".")
	}
	const loss = "The relay does not send an acknowledged event again, so losing one broker can lose events."
	switch {
	case t.Replicas < t.MinInSync:
		add("topic-replication", Problem, fmt.Sprintf("has %s but requires %d in sync", display.Count(t.Replicas, "replica"), t.MinInSync),
			"Brokers that enforce this acknowledge no write.", "Give it 3 replicas with kafka-reassign-partitions.sh, and set min.insync.replicas to 2.")
	case t.Replicas < 2:
		add("topic-replication", Warning, "has 1 replica", loss,
			"In production give it 3 replicas with kafka-reassign-partitions.sh, and then run "+alter("min.insync.replicas", 2)+".")
	case t.MinInSync == 1:
		add("topic-replication", Warning, "acknowledges with 1 replica in sync", loss, "With 3 replicas or more, run "+alter("min.insync.replicas", 2)+".")
	case t.UncleanElection:
		add("topic-replication", Warning, "allows unclean leader election", loss, "Run "+alter("unclean.leader.election.enable", false)+".")
	}
	// Kafka deletes a segment only when its newest record has expired.
	forEver := t.Retention < 0 || t.Segment < 0
	if forEver || t.Retention+t.Segment > dedup.length {
		kept := "for ever"
		if !forEver {
			kept = "for up to " + display.Age(t.Retention+t.Segment) + " (retention.ms plus segment.ms)"
		}
		limits := fmt.Sprint((dedup.length / 2).Milliseconds(), ",segment.ms=", (dedup.length / 4).Milliseconds())
		add("topic-retention", Warning, "keeps records "+kept+", longer than the dedup window",
			fmt.Sprintf("Repeats are recognised by claims, and %s for %s. An older record that is read again becomes a dead letter.", dedup.whose, display.Age(dedup.length)),
			"Raise Retention in the middleware.Config of its consumers above the topic's, or run "+alter("retention.ms", limits)+".")
	}
	if found == nil {
		add("topics", OK, "is sound", "", "")
	}
	return found
}
