package produce

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-go/millrace/internal/wire"
)

// On a compacted topic a key's last record is kept for good, so a batch that arrives late must
// be refused. A relay therefore writes such a topic in transactions. Kafka gives each new client
// of a transactional id a higher epoch, and from then on refuses the earlier clients.
//
// Each partition has its own id. A transaction cannot end while one of its partitions is down,
// and its id can start no other until it has.

func transactionalID(outboxID string, partition wire.Partition) string {
	return fmt.Sprintf("millrace-%s-%d-%s", partition.Topic, partition.Index, outboxID)
}

func fencingOptions(key dedication, timeout time.Duration) []kgo.Opt {
	return []kgo.Opt{
		kgo.TransactionalID(transactionalID(key.leader.OutboxID(), key.partition)),
		// Readers wait this long for the transaction of a relay that died with no successor.
		kgo.TransactionTimeout(min(timeout+10*time.Second, 15*time.Minute)),
		// A transaction must wait for the markers of the one before it. With Kafka 4's protocol
		// the broker does that waiting, in steps of many milliseconds. With the earlier one the client does.
		kgo.MaxVersions(kversion.V3_8_0()),
		kgo.ConcurrentTransactionsBackoff(2 * time.Millisecond),
	}
}

// takeEpoch fences every earlier client of the id. A deposed relay can do that too, so the lease
// is confirmed afterwards: any relay that leads later then takes a later epoch.
func (s *sender) takeEpoch(ctx context.Context) error {
	if _, _, err := s.client.ProducerID(ctx); err != nil {
		return err
	}
	return s.fencedFor.ConfirmLease(ctx)
}

// sendTransaction is sendRound for a fenced sender, which has one queue. Its records count
// as sent only once they are committed.
func (s *sender) sendTransaction(wanted context.Context, q *queue) {
	if !s.hasEpoch {
		q.err = s.takeEpoch(wanted)
		s.hasEpoch = q.err == nil
	}
	if q.err == nil {
		q.err = s.client.BeginTransaction()
	}
	if q.err == nil {
		s.sendRound(wanted, []*queue{q}, (*queue).noteFailure)
		s.endTransaction(wanted, q)
	}
	if q.err != nil {
		// franz-go would recover by taking a new epoch, without the check of the lease.
		s.disconnect()
		return
	}
	for range q.batch {
		q.answer(nil)
	}
}

func (s *sender) endTransaction(wanted context.Context, q *queue) {
	switch {
	case s.client == nil:
		// The round was given up.
		q.noteFailure(context.Canceled)
	case q.err == nil:
		q.err = s.client.EndTransaction(wanted, kgo.TryCommit)
	default:
		// If this fails, the next epoch or the transaction's timeout aborts it.
		_ = s.client.EndTransaction(wanted, kgo.TryAbort)
	}
}
