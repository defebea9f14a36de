package produce

import (
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/wire"
)

// dedicatedMaxIdle is how long an unused dedicated sender keeps its client.
const dedicatedMaxIdle = time.Minute

// A dedication names a sender that serves one partition for one term of a relay. A partition
// gets one while it catches up, since a sender is only as fast as its slowest partition, and
// if it is fenced, since a client has one transactional id.
type dedication struct {
	leader    wire.Leader
	partition wire.Partition
	fenced    bool
}

// dedicatedSenders makes those senders on demand, and closes those that are not used.
type dedicatedSenders struct {
	newSender func(dedication) *sender
	closing   sync.WaitGroup

	mu    sync.Mutex
	pools map[dedication]*dedicatedPool
}

type dedicatedPool struct {
	*senderPool
	expiry *time.Timer
	usedAt time.Time
}

func (d *dedicatedSenders) pool(key dedication) *senderPool {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.pools[key]
	if p == nil {
		p = &dedicatedPool{senderPool: &senderPool{idle: []*sender{d.newSender(key)}}}
		p.expiry = time.AfterFunc(dedicatedMaxIdle, func() { d.expire(key) })
		d.pools[key] = p
	}
	p.usedAt = time.Now()
	return p.senderPool
}

func (d *dedicatedSenders) expire(key dedication) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.pools[key]
	switch {
	case p == nil:
	case time.Since(p.usedAt) < dedicatedMaxIdle || p.busy():
		p.expiry.Reset(dedicatedMaxIdle)
	default:
		delete(d.pools, key)
		d.closing.Go(p.close)
	}
}

// close must follow the end of all calls.
func (d *dedicatedSenders) close() {
	d.mu.Lock()
	for key, p := range d.pools {
		p.expiry.Stop()
		delete(d.pools, key)
		d.closing.Go(p.close)
	}
	d.mu.Unlock()
	d.closing.Wait()
}
