package produce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

var errBehind = errors.New("earlier events wait for it")

// A router makes the next attempts of one call.
type router struct {
	*Producer
	ctx       context.Context
	call      *call
	topics    *topics
	topicWait time.Duration
	keyed     kgo.TopicPartitioner
	progress  *progress
	// leader is nil outside a relay. catchUp is set if catchingUp is.
	leader     wire.Leader
	catchUp    wire.Partition
	catchingUp bool
}

// A topicView serves a topic for one round of attempts, or a key could be split.
type topicView struct {
	topic
	name string
	// keyPartitions take the records with a key, unless keyErr is set.
	keyPartitions int
	keyErr        error
	// destinations is indexed by partition, and filled on first use.
	destinations []destination
}

// A destination is the attempt that takes a partition's records, or why none does.
type destination struct {
	attempt *attempt
	err     error
}

// route gives each record that is still to be sent either an attempt or an error.
func (r *router) route() map[*senderPool]*attempt {
	c := r.call
	attempts := map[*senderPool]*attempt{}
	views := map[string]*topicView{}
	var view *topicView
	for i := range c.records {
		if !worthRetrying(c.errs[i]) {
			continue
		}
		record := &c.records[i]
		if view == nil || record.Topic != view.name {
			if views[record.Topic] == nil {
				views[record.Topic] = r.view(record.Topic)
			}
			view = views[record.Topic]
		}
		partition, err := r.partition(view, record)
		if err != nil {
			// errUnsent would replace what an earlier attempt learned.
			if !errors.Is(err, errUnsent) {
				c.errs[i] = err
			}
			continue
		}
		record.Partition, c.partitions[i] = partition, partition
		to := &view.destinations[partition]
		if to.attempt == nil && to.err == nil {
			*to = r.destination(view, partition, attempts)
		}
		if to.err != nil {
			c.errs[i] = to.err
			continue
		}
		to.attempt.indexes = append(to.attempt.indexes, i)
		to.attempt.unsettled++
	}
	return attempts
}

func (r *router) view(name string) *topicView {
	view := &topicView{name: name}
	whole := wire.Partition{Topic: name, Index: wire.UnknownPartition}
	if r.leader != nil && !r.catchingUp && r.leader.Waiting(whole) {
		view.err = &wire.WaitError{Partition: whole, Cause: errBehind}
		return view
	}
	view.topic = r.topics.lookup(r.ctx, name, r.topicWait)
	if view.err != nil {
		return view
	}
	view.keyPartitions = view.partitions
	view.destinations = make([]destination, view.partitions)
	if r.leader != nil {
		view.keyPartitions, view.keyErr = r.leader.KeyPartitions(r.ctx, name, view.partitions, view.checked)
	}
	return view
}

func (r *router) partition(view *topicView, record *kgo.Record) (int32, error) {
	switch {
	case view.err != nil:
		return 0, view.err
	case record.Key == nil && view.compacted:
		// The broker would refuse each in a transaction of its own, while other keys wait.
		return 0, refuse(fmt.Errorf("topic %q is compacted, so a record needs a key", view.name))
	case record.Key == nil:
		return r.keylessPartition(view), nil
	case view.keyErr != nil:
		return 0, view.keyErr
	}
	return int32(r.keyed.Partition(record, view.keyPartitions)), nil
}

// keylessPartition takes turns over the partitions that are not known to be in trouble.
func (r *router) keylessPartition(view *topicView) int32 {
	// Only a record can show that the partition is back.
	if r.catchingUp && view.isAvailable(r.catchUp.Index) {
		return r.catchUp.Index
	}
	if len(view.available) == 0 {
		return 0
	}
	var partition int32
	for range view.available {
		partition = view.available[r.turn.Add(1)%uint64(len(view.available))]
		if r.leader == nil || !r.leader.Waiting(wire.Partition{Topic: view.name, Index: partition}) {
			break
		}
	}
	return partition
}

func (r *router) destination(view *topicView, index int32, attempts map[*senderPool]*attempt) destination {
	partition := wire.Partition{Topic: view.name, Index: index}
	hurried := r.leader != nil && !r.catchingUp
	switch {
	case r.catchingUp && partition != r.catchUp, hurried && r.leader.Waiting(partition):
		return destination{err: &wire.WaitError{Partition: partition, Cause: errBehind}}
	case hurried && !view.isAvailable(index):
		return destination{err: &wire.WaitError{Partition: partition, Cause: errUnavailable}}
	case !view.isAvailable(index):
		return destination{err: fmt.Errorf("kafka: partition %d of topic %q: %w", index, view.name, errUnavailable)}
	}

	pool := r.senders
	if view.fenced || r.catchingUp {
		pool = r.dedicated.pool(dedication{leader: r.leader, partition: partition, fenced: view.fenced})
	}
	if attempts[pool] == nil {
		attempts[pool] = &attempt{ctx: r.ctx, call: r.call, progress: r.progress, done: make(chan struct{})}
		if pool == r.senders {
			attempts[pool].indexes = make([]int, 0, len(r.call.records))
		}
	}
	return destination{attempt: attempts[pool]}
}

// send makes one round of attempts. It returns false if the call's context ends first.
func (r *router) send() (settled bool) {
	attempts := r.route()
	for pool, a := range attempts {
		pool.submit(a)
	}
	settled = true
	for pool, a := range attempts {
		settled = pool.await(a) && settled
	}
	return settled
}

// isOutage is true of an error that may be the fault of a partition or of the whole cluster.
func isOutage(err error) bool { return !isFinal(err) }

// blamePartitions turns the errors of an outage into WaitErrors.
func blamePartitions(errs []error, records []wire.Record, partitions []int32) {
	for i, err := range errs {
		if isOutage(err) {
			errs[i] = &wire.WaitError{Partition: wire.Partition{Topic: records[i].Topic, Index: partitions[i]}, Cause: err}
		}
	}
}

func (t *topic) isAvailable(partition int32) bool {
	_, found := slices.BinarySearch(t.available, partition)
	return found
}
