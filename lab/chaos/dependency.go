//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

// The fragile handler calls the dependency on both sides of its write.
const (
	beforeWrite = "before"
	afterWrite  = "after"
)

var errDependencyDown = errors.New("the dependency is down")

// dependency is an HTTP service on loopback. It answers at once unless it has trouble.
type dependency struct{ trouble atomic.Pointer[trouble] }

type trouble struct {
	// answer says how long a call waits, and the status that it then gets.
	answer func(key int, when string) (time.Duration, int)
	// lasting ends with the trouble, and so do the waits.
	lasting context.Context
	// met is set once a handler has called for one of the troubled keys.
	met atomic.Bool
}

func (d *dependency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t := d.trouble.Load()
	if t == nil {
		return
	}
	key, _ := strconv.Atoi(r.FormValue("key")) // only callDependency calls
	if troubledKeys.has(key) {
		t.met.Store(true)
	}
	wait, status := t.answer(key, r.FormValue("when"))
	pause.For(t.lasting, wait)
	w.WriteHeader(status)
}

// begin makes the dependency answer as told, until end is called.
func (d *dependency) begin(ctx context.Context, answer func(key int, when string) (time.Duration, int)) (t *trouble, end func()) {
	lasting, release := context.WithCancel(ctx)
	t = &trouble{answer: answer, lasting: lasting}
	d.trouble.Store(t)
	return t, func() {
		d.trouble.Store(nil)
		release()
	}
}

// dependencyClient has no timeout, so a call can hang.
var dependencyClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

func (p part) callDependency(ctx context.Context, key, when string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/?key=%s&when=%s", p.DependencyURL, key, when), nil)
	if err != nil {
		return err
	}
	res, err := dependencyClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return errDependencyDown
	}
	return nil
}
