// Package listing holds what the lists and repairs of parked events, dead letters and sagas share.
package listing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
)

const (
	// DefaultLimit is the length of a page that sets none.
	DefaultLimit = 100
	// MaxLimit is the longest page, and the most rows that a repair changes in one transaction.
	MaxLimit = 1000
)

// Limit checks a Page's Limit, and returns the default in place of zero.
func Limit(limit int) (int, error) {
	if limit < 0 || limit > MaxLimit {
		return 0, fmt.Errorf("a page has at most %d items, not %d; ask for the rest with Page.After", MaxLimit, limit)
	}
	return cmp.Or(limit, DefaultLimit), nil
}

// Fingerprint returns a short text that differs for different lists. The items must hold no pointers.
func Fingerprint[T comparable](items []T) string {
	hash := sha256.New()
	for _, item := range items {
		fmt.Fprintf(hash, "%#v\n", item)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Repair calls apply with at most size items at a time, in order, and adds up how many it changed.
// Progress, unless it is nil, is told after each call how many of the items are done with.
func Repair[T any](items []T, size int, progress func(done int), apply func([]T) (int, error)) (changed int, err error) {
	done := 0
	for chunk := range slices.Chunk(items, size) {
		n, err := apply(chunk)
		changed += n
		if err != nil {
			return changed, err
		}
		done += len(chunk)
		if progress != nil {
			progress(done)
		}
	}
	return changed, nil
}
