package produce

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

func producerOptions(opts []kgo.Opt, maxRecordBytes int) []kgo.Opt {
	return append(slices.Clip(opts),
		// Idempotent writes are franz-go's default.
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int { return chosenPartition })),
		kgo.ManualFlushing(),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.ProducerBatchMaxBytes(int32(max(maxRecordBytes, maxBatchBytes)+batchFraming)),
		// Few retries here, since the call retries. That way it learns the cause, and
		// healthy partitions move on to their next batch.
		kgo.RecordRetries(2),
		kgo.UnknownTopicRetries(0),
	)
}

// A sender sends the records of some attempts, in rounds of one batch for each partition.
//
// When a batch fails, franz-go fails what is buffered behind it but sends what is
// buffered later, which would then overtake it. So a round is buffered whole
// before it is flushed, and as a flush covers a whole client, a sender has its own.
type sender struct {
	opts   []kgo.Opt
	codec  kgo.CompressionCodec
	client *kgo.Client
	topics map[string]*senderTopic
	quota  *quotaWatch
	// fencedFor is set if the sender writes in transactions. hasEpoch is whether its client may.
	fencedFor wire.Leader
	hasEpoch  bool
}

// A senderTopic is what a sender keeps about a topic from one send to the next.
type senderTopic struct {
	// queues is indexed by partition.
	queues []*queue
	// loaded is whether the client knows the partitions, and loadErr why not. Until
	// then it would buffer records late, during the flush, so it is given none.
	loaded  bool
	loadErr error
	// tooLarge is the size of the smallest batch that the topic lately refused.
	tooLarge   int
	tooLargeAt time.Time
}

// send returns when each attempt is settled or has been abandoned.
func (s *sender) send(attempts []*attempt) {
	// wanted ends when no caller waits for any of the attempts.
	wanted, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for _, a := range attempts {
			select {
			case <-a.done:
			case <-a.ctx.Done():
			}
		}
	}()

	queues := s.enqueue(attempts)
	for {
		if !slices.ContainsFunc(queues, func(q *queue) bool { return len(q.items) > 0 }) {
			return
		}
		maxBytes := s.quota.await(wanted)
		queues = slices.DeleteFunc(queues, func(q *queue) bool { return !q.prepare(maxBytes) })
		if len(queues) == 0 {
			return
		}
		if err := s.connect(); err != nil {
			for _, q := range queues {
				q.failAll(err)
			}
			continue
		}
		if s.fencedFor != nil {
			s.sendTransaction(wanted, queues[0])
		} else {
			s.sendRound(wanted, queues, (*queue).answer)
		}
		healthy := true
		for _, q := range queues {
			healthy = q.review() && healthy
		}
		if !healthy {
			// Start a new client, since this one may hold stale state: a topic that was
			// recreated or grown, or a producer id that failed for good.
			s.disconnect()
		}
	}
}

// enqueue sorts records by partition and returns the queues that it filled.
func (s *sender) enqueue(attempts []*attempt) []*queue {
	var filled []*queue
	var name string
	var t *senderTopic
	for _, a := range attempts {
		for _, index := range a.indexes {
			it := item{a, index}
			r := it.record()
			if t == nil || r.Topic != name {
				name = r.Topic
				t = s.topic(name)
			}
			for len(t.queues) <= int(r.Partition) {
				t.queues = append(t.queues, &queue{name: name, topic: t})
			}
			q := t.queues[r.Partition]
			if len(q.items) == 0 {
				filled = append(filled, q)
			}
			q.items = append(q.items, it)
		}
	}
	return filled
}

func (s *sender) topic(name string) *senderTopic {
	if s.topics[name] == nil {
		s.topics[name] = &senderTopic{}
	}
	return s.topics[name]
}

// A probe is a record for a partition that cannot exist, so it fails unsent. It
// reaches the partitioner only once the client has loaded its topic.
const (
	probePartition = -1 - iota
	probeArrived
)

func chosenPartition(r *kgo.Record, _ int) int {
	if r.Partition == probePartition {
		r.Partition = probeArrived
	}
	return int(r.Partition)
}

// loadTopics has the client learn the partitions of the topics that are new to it.
func (s *sender) loadTopics(wanted context.Context, queues []*queue) {
	var answers sync.WaitGroup
	probed := map[*senderTopic]bool{}
	for _, q := range queues {
		if t := q.topic; !probed[t] && !t.loaded {
			probed[t] = true
			answers.Add(1)
			s.client.Produce(wanted, &kgo.Record{Topic: q.name, Partition: probePartition}, func(r *kgo.Record, err error) {
				t.loaded, t.loadErr = r.Partition == probeArrived, err
				answers.Done()
			})
		}
	}
	answers.Wait()
}

// sendRound sends each queue's batch, and returns once franz-go has let go of
// all of its records. It reports the outcome of each record in turn.
func (s *sender) sendRound(wanted context.Context, queues []*queue, report func(*queue, error)) {
	s.loadTopics(wanted, queues)
	ctx, withdraw := context.WithCancel(wanted)
	defer withdraw()
	var (
		unanswered atomic.Int64
		failed     atomic.Bool
		answers    sync.WaitGroup
	)
	now, severalInBatch := time.Now(), false
	for _, q := range queues {
		if !q.topic.loaded {
			report(q, q.topic.loadErr)
			continue
		}
		answer := func(_ *kgo.Record, err error) {
			unanswered.Add(-1)
			if err != nil {
				failed.Store(true)
			}
			report(q, err)
			answers.Done()
		}
		severalInBatch = severalInBatch || q.batch > 1
		unanswered.Add(int64(q.batch))
		answers.Add(q.batch)
		for _, it := range q.items[:q.batch] {
			r := it.record()
			r.Timestamp = now
			s.client.Produce(ctx, r, answer)
		}
	}

	// The tail of the last flush, or a metadata update, can fail the start of a
	// batch while its end is being buffered. That end must not be sent.
	if severalInBatch {
		s.awaitPastAnswers()
		if failed.Load() {
			withdraw()
		}
	}

	if s.client.Flush(wanted) != nil && unanswered.Load() > 0 {
		// An idempotent client retries a batch in flight for ever, unless it is closed.
		s.disconnect()
	}
	answers.Wait()
}

// awaitPastAnswers returns once every failure so far has been reported. Answers
// come in order, and a record without a topic fails without being sent.
func (s *sender) awaitPastAnswers() {
	answered := make(chan struct{})
	s.client.Produce(context.Background(), &kgo.Record{}, func(*kgo.Record, error) { close(answered) })
	<-answered
}

func (s *sender) connect() (err error) {
	if s.client == nil {
		// NewClient writes to this option's slice, so clients cannot share it.
		compression := kgo.ProducerBatchCompression(s.codec)
		s.client, err = kgo.NewClient(append(slices.Clip(s.opts), compression)...)
	}
	return err
}

func (s *sender) disconnect() {
	if s.client == nil {
		return
	}
	s.client.Close()
	s.client, s.hasEpoch = nil, false
	for _, t := range s.topics {
		t.loaded = false
	}
}
