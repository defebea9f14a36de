package produce

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

var (
	// errUnsent stands for a record about which nothing is known yet.
	errUnsent = errors.New("kafka: not sent")
	// errHeld is not a refusal: the record itself may be sound.
	errHeld = errors.New("kafka: not sent, because an earlier record of its key was refused")
	// errUnavailable is what the brokers' metadata says of a partition.
	errUnavailable = errors.New("it has no leader, or fewer replicas in sync than min.insync.replicas")
)

// refuse marks err as being about a record, and not about the brokers' health.
func refuse(err error) error {
	return fmt.Errorf("kafka: %w: %w", wire.ErrRefused, err)
}

// topicRefusal returns nil unless err is one of Kafka's codes that refuse a whole topic.
func topicRefusal(topic string, err error) error {
	code, ok := errors.AsType[*kerr.Error](err)
	if !ok {
		return nil
	}
	refusal := wire.TopicRefusal(topic, code.Code, err)
	if refusal == nil {
		return nil
	}
	return fmt.Errorf("kafka: %w", refusal)
}

// isFinal reports that a call has nothing to add to a record's outcome.
func isFinal(err error) bool {
	if err == nil {
		return true
	}
	_, waits := errors.AsType[*wire.WaitError](err)
	return waits || errors.Is(err, errHeld) || errors.Is(err, wire.ErrRefused)
}

// worthRetrying reports whether the same call should try a record again. A wrong
// password, say, is no refusal, but is better reported at once.
func worthRetrying(err error) bool {
	if err == errUnsent { //nolint:errorlint // the state of nearly every record, so it is tested first
		return true
	}
	if isFinal(err) {
		return false
	}
	code, ok := errors.AsType[*kerr.Error](err)
	return !ok || code.Retriable || slices.Contains(staleProducer, code)
}

// staleProducer has the codes that refuse a client's producer id, epoch, sequence or transaction.
// The next attempt has a new client.
var staleProducer = []*kerr.Error{
	kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerIDMapping, kerr.InvalidProducerEpoch,
	kerr.ProducerFenced, kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.ConcurrentTransactions, kerr.OperationNotAttempted,
}

// connectionWatch remembers the last failure to connect. franz-go retries those
// on its own, so a call that times out could not otherwise name the cause.
type connectionWatch struct {
	mu  sync.Mutex
	err error
	at  time.Time
}

var _ kgo.HookBrokerConnect = (*connectionWatch)(nil)

func (w *connectionWatch) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the broker hung up, as it does when the TLS or SASL settings are wrong: %w", err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = fmt.Errorf("connect to %s: %w", net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))), err)
	w.at = time.Now()
}

func (w *connectionWatch) failureSince(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.at.Before(t) {
		return nil
	}
	return w.err
}
