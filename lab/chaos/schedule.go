//go:build unix

package main

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

// fault is one thing that goes wrong.
type fault struct {
	kind string
	// holds names the processes and servers that no other fault may touch meanwhile.
	holds []string
	do    func(s *system, ctx context.Context, f fault) error
	// lasts is the least time that it lasts. The schedule adds up to as much again.
	lasts time.Duration
	after time.Duration
	// fullOnly faults are left out of a run on one broker, unless they are asked for.
	fullOnly bool
}

func (f fault) String() string { return f.kind + " (" + strings.Join(f.holds, ", ") + ")" }

// schedule deals faults from shuffled decks, without end. It depends only on its arguments.
func schedule(seed uint64, gap time.Duration, only []string) iter.Seq[fault] {
	return func(yield func(fault) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		for round := 0; ; round++ {
			cards := deck(round, random)
			if len(only) > 0 {
				cards = slices.DeleteFunc(deck(0, random), func(f fault) bool { return !slices.Contains(only, f.kind) })
			}
			random.Shuffle(len(cards), func(i, j int) { cards[i], cards[j] = cards[j], cards[i] })
			for _, f := range cards {
				f.lasts += time.Duration(random.Float64() * float64(f.lasts))
				f.after = time.Duration(random.Float64() * 2 * float64(gap))
				if !yield(f) {
					return
				}
			}
		}
	}
}

const overlap = 5

// runChaos deals faults until there have been enough of them, and enough events.
func (s *system) runChaos(ctx context.Context) error {
	locks := map[string]*sync.Mutex{postgres: {}, broker: {}, callee: {}, operator: {}, orchestrator: {}}
	for _, name := range everyProcess {
		locks[name] = &sync.Mutex{}
	}
	var running sync.WaitGroup
	var mu sync.Mutex
	landed, slots := map[string]int{}, make(chan struct{}, overlap)
	var dealt, missed, events int
	for f := range schedule(s.seed, s.gap, s.only) {
		if f.fullOnly && s.brokers == 1 && len(s.only) == 0 {
			continue
		}
		mu.Lock()
		enough := dealt-missed >= s.faults
		mu.Unlock()
		if enough && events >= s.events || !pause.For(ctx, f.after) {
			break
		}
		if dealt%overlap == 0 {
			if err := s.working(ctx); err != nil {
				s.fail(err)
				break
			}
		}
		slots <- struct{}{}
		dealt++
		n := dealt
		f.lasts *= time.Duration(s.stretch)
		running.Go(func() {
			defer func() { <-slots }()
			for _, name := range slices.Sorted(slices.Values(f.holds)) {
				locks[name].Lock()
				defer locks[name].Unlock()
			}
			s.say("%3d %v", n, f)
			err := f.do(s, ctx, f)
			mu.Lock()
			defer mu.Unlock()
			switch err {
			case nil:
				landed[f.kind]++
			case errMissed: //nolint:errorlint // never wrapped
				missed++
			default:
				s.fail(fmt.Errorf("fault %d, %v: %w", n, f, err))
			}
		})
		events = max(events, s.progress(ctx))
	}
	running.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(landed)) {
		counts = append(counts, fmt.Sprint(kind, " ", landed[kind]))
	}
	s.say("%d faults: %s; %d more found nothing to hit", dealt-missed, strings.Join(counts, ", "), missed)
	return s.judge(ctx)
}

// working waits for an event to take effect. It keeps faults from being spent on a
// system that is down, and fails one that does not come back.
func (s *system) working(ctx context.Context) error {
	first := -1
	return s.until(ctx, func() error {
		var effects int
		if err := s.db.QueryRow(ctx, `SELECT sum(turn)::bigint FROM sinks`).Scan(&effects); err != nil {
			return err
		}
		if first < 0 {
			first = effects
		}
		if effects <= first {
			return fmt.Errorf("no event has taken effect for %v", s.patience)
		}
		return nil
	})
}

// progress returns the number of committed events, or 0 while the database is away.
// It also leaves expired claims for the pruner: real ones would take an hour.
func (s *system) progress(ctx context.Context) (events int) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = s.db.QueryRow(ctx, `WITH old AS (
			INSERT INTO millrace.processed_events (consumer, event_id, event_time, expires_at)
			SELECT 'retired', gen_random_uuid(), now() - interval '2 hours', now() FROM generate_series(1, 100)
		) SELECT sum(turn)::bigint FROM sources`).Scan(&events)
	return events
}
