package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// parallelKeys is how many Publish calls are under way at once.
const parallelKeys = 256

var errNotTried = errors.New("not sent, because an earlier event failed or the relay stopped")

// oneByOne makes a BatchPublisher of any Watermill publisher: keys in parallel,
// and one message of a key at a time.
type oneByOne struct{ publisher message.Publisher }

func (o oneByOne) PublishBatch(ctx context.Context, records []wire.Record) []error {
	var byKey [][]int
	index := map[eventlog.OrderKey]int{}
	for i := range records {
		key, keyed := eventlog.OrderKeyOf(&records[i])
		n, ok := index[key]
		if !ok {
			n, byKey = len(byKey), append(byKey, nil)
			if keyed {
				index[key] = n
			}
		}
		byKey[n] = append(byKey[n], i)
	}

	errs := slices.Repeat([]error{errNotTried}, len(records))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(parallelKeys, len(byKey)) {
		workers.Go(func() {
			for n := next.Add(1); n <= int64(len(byKey)); n = next.Add(1) {
				for _, i := range byKey[n-1] {
					if errs[i] = o.publish(ctx, &records[i]); errs[i] != nil {
						break
					}
				}
			}
		})
	}
	// Publish takes no context and may never return, so it is left behind.
	done := make(chan struct{})
	go func() { workers.Wait(); close(done) }()
	select {
	case <-done:
	case <-ctx.Done():
		return slices.Repeat([]error{ctx.Err()}, len(records))
	}
	if errors.Join(errs...) == nil {
		return nil
	}
	return errs
}

func (o oneByOne) publish(ctx context.Context, r *wire.Record) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: the publisher panicked: %v", wire.ErrRefused, p)
		}
	}()
	// A copy, because a publisher may keep the message and the record is part of a slab.
	msg := message.NewMessageWithContext(ctx, r.ID, bytes.Clone(r.Payload))
	for _, h := range r.Headers {
		if h.Key != millrace.HeaderID {
			msg.Metadata[h.Key] = string(h.Value)
		}
	}
	return o.publisher.Publish(r.Topic, msg)
}
