package registry

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// loadTimeout bounds a load on an HTTP client that has no timeout of its own.
const loadTimeout = 30 * time.Second

// cache keeps what a load has returned for good, since a registered schema never changes.
// Each event reads it and few add to it, so the map is replaced and never changed.
type cache[K comparable, V any] struct {
	load    func(context.Context, K) (V, error)
	known   atomic.Pointer[map[K]V]
	adding  sync.Mutex
	loading singleflight.Group
}

func (c *cache[K, V]) lookUp(key K) (value V, ok bool) {
	if known := c.known.Load(); known != nil {
		value, ok = (*known)[key]
	}
	return value, ok
}

// get calls load if the key is not known.
func (c *cache[K, V]) get(ctx context.Context, key K) (V, error) {
	if value, ok := c.lookUp(key); ok {
		return value, nil
	}
	return c.await(ctx, key)
}

// await shares one load among those who ask at once. It goes on if the first of them gives up.
func (c *cache[K, V]) await(ctx context.Context, key K) (V, error) {
	done := c.loading.DoChan(fmt.Sprintf("%#v", key), func() (any, error) {
		return nil, c.add(context.WithoutCancel(ctx), key)
	})
	var err error
	select {
	case result := <-done:
		err = result.Err
	case <-ctx.Done():
		err = fmt.Errorf("registry: wait for an answer: %w", ctx.Err())
	}
	value, _ := c.lookUp(key)
	return value, err
}

func (c *cache[K, V]) add(ctx context.Context, key K) (err error) {
	// Nothing else could recover a panic on this goroutine, such as a parser's at an odd schema.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("registry: panic: %v", p)
		}
	}()
	if _, ok := c.lookUp(key); ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	value, err := c.load(ctx, key)
	if err != nil {
		return err
	}
	c.adding.Lock()
	defer c.adding.Unlock()
	next := map[K]V{key: value}
	if known := c.known.Load(); known != nil {
		maps.Copy(next, *known)
	}
	c.known.Store(&next)
	return nil
}
