//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	postgres = "postgres"
	broker   = "kafka"
	// callee is the service that the fragile handler calls.
	callee = "dependency"
)

var (
	everyProcess = slices.Concat(consumers, relays, writers)
	errMissed    = errors.New("the fault found nothing to hit")
)

// deck returns the faults of one round. The first has every kind; the slow ones come
// again in every third.
func deck(round int, random *rand.Rand) (cards []fault) {
	add := func(kind string, lasts time.Duration, do func(*system, context.Context, fault) error, holds ...string) {
		cards = append(cards, fault{kind: kind, lasts: lasts, do: do, holds: holds})
	}
	addFullOnly := func(kind string, lasts time.Duration, do func(*system, context.Context, fault) error, holds ...string) {
		cards = append(cards, fault{kind: kind, lasts: lasts, do: do, holds: holds, fullOnly: true})
	}
	oneOf := func(names []string) string { return names[random.IntN(len(names))] }
	victims := everyProcess
	if round == 0 { // one of each sort, which keeps a quick run short
		victims = append([]string{oneOf(consumers), oneOf(writers)}, relays...)
	}
	for _, name := range victims {
		add("kill", time.Second, (*system).kill, name)
		add("freeze", sessionTimeout+time.Second, (*system).freeze, name)
	}
	for _, role := range [][]string{writers, relays, consumers} {
		add("cut", 0, (*system).cut, oneOf(role))
		add("stall", sessionTimeout, (*system).stall, oneOf(role))
		add("lose-commit", 0, (*system).loseCommit, oneOf(role))
	}
	add("rebalance", time.Second, (*system).rebalance, oneOf(consumers))
	add("cut-kafka", 0, (*system).cutKafka, broker)
	add("stall-kafka", sessionTimeout, (*system).stallKafka, broker)
	add("stale-leader", 4*time.Second, (*system).staleLeader, append([]string{broker}, relays...)...)
	addFullOnly("leader-change", 0, (*system).changeLeaders, broker)
	addFullOnly("late-batch", 0, (*system).lateBatch, append([]string{broker}, relays...)...)
	if round == 0 {
		addFullOnly("partition-down", 0, (*system).partitionDown, broker)
	}
	if round%3 != 0 {
		return cards
	}
	add("crash", 0, (*system).crash, postgres)
	add("crash-async", time.Second, (*system).crashAsync, slices.Concat([]string{postgres}, writers, consumers)...)
	add("promote", time.Second, (*system).promote, postgres)
	add("cancel-wait", 1500*time.Millisecond, (*system).cancelWait, postgres)
	add("read-only", time.Second, (*system).readOnly, slices.Concat([]string{postgres}, relays, consumers)...)
	add("orchestrator-outage", 200*time.Millisecond, (*system).orchestratorOutage, orchestrator)
	addFullOnly("slow-handler", 300*time.Millisecond, (*system).slowHandler, callee)
	add("hung-handler", 300*time.Millisecond, (*system).hungHandler, callee)
	add("locked-rows", 300*time.Millisecond, (*system).lockedRows, callee, postgres)
	addFullOnly("failing-dependency", 8*time.Second, (*system).failingDependency, callee)
	add("broker-crash", 0, (*system).crashKafka, broker)
	add("broker-outage", 10*time.Second, (*system).outage, broker)
	add("add-partitions", 0, (*system).addPartitions, broker)
	add("add-partitions-in-order", 0, (*system).addPartitionsInOrder, broker)
	add("pause", 1500*time.Millisecond, (*system).pauseAndResume, operator)
	if round < 6 { // each replays all that came before
		add("replay", 0, (*system).replay, operator)
		add("reset-offsets", 0, (*system).resetOffsets, append([]string{broker}, consumers...)...)
	}
	return cards
}

func (s *system) kill(ctx context.Context, f fault) error {
	s.stop(syscall.SIGKILL, f.holds...)
	pause.For(ctx, f.lasts)
	return s.start(f.holds...)
}

// rebalance has a consumer leave its groups in good order, and join again.
func (s *system) rebalance(ctx context.Context, f fault) error {
	s.stop(syscall.SIGTERM, f.holds...)
	pause.For(ctx, f.lasts)
	return s.start(f.holds...)
}

func (s *system) frozen(names ...string) (thaw func()) {
	all := func(signal syscall.Signal) {
		for _, name := range names {
			s.processes[name].signal(signal)
		}
	}
	all(syscall.SIGSTOP)
	return func() { all(syscall.SIGCONT) }
}

func (s *system) freeze(ctx context.Context, f fault) error {
	defer s.frozen(f.holds...)()
	pause.For(ctx, f.lasts)
	return nil
}

func (s *system) cut(_ context.Context, f fault) error {
	s.processes[f.holds[0]].proxy.Cut()
	return nil
}

// stalled holds back the processes' traffic with PostgreSQL. The caller need not hold
// their names, and waits if another fault has stalled one.
func (s *system) stalled(names ...string) (resume func()) {
	var resumes []func()
	for _, name := range names {
		resumes = append(resumes, s.processes[name].proxy.Stall())
	}
	return func() {
		for _, resume := range resumes {
			resume()
		}
	}
}

func (s *system) stall(ctx context.Context, f fault) error {
	defer s.stalled(f.holds...)()
	pause.For(ctx, f.lasts)
	return nil
}

// committed is PostgreSQL's message that a COMMIT is complete.
var committed = []byte("C\x00\x00\x00\x0bCOMMIT\x00")

func (s *system) loseCommit(_ context.Context, f fault) error {
	if !s.processes[f.holds[0]].proxy.LoseAnswer(committed, 3*time.Second) {
		return errMissed
	}
	return nil
}
