package produce

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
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
)

// refuse marks err as being about a record, and not about the brokers' health.
func refuse(err error) error {
	return fmt.Errorf("kafka: %w: %w", wire.ErrRefused, err)
}

func forbidden(topic string, err error) error {
	return refuse(fmt.Errorf("grant this user Write on topic %q: %w", topic, err))
}

func unwritable(topic string, err error) error {
	return refuse(fmt.Errorf("topic %q cannot be written: use another name: %w", topic, err))
}

// worthRetrying reports whether the same call should try a record again. A wrong
// password, say, is no refusal, but is better reported at once.
func worthRetrying(err error) bool {
	if err == nil || errors.Is(err, errHeld) || errors.Is(err, wire.ErrRefused) {
		return false
	}
	code, ok := errors.AsType[*kerr.Error](err)
	return !ok || code.Retriable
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
