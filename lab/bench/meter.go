package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"sync"
	"time"
)

// meter times the steady part of a known amount of work: from the end of its
// warm-up, which takes in connecting and joining a group, to its last piece.
type meter struct {
	trial         *trial
	warmUp, total int

	mu         sync.Mutex
	from, last mark
	profile    *os.File
}

type mark struct {
	at    time.Time
	done  int
	trips int64
	// cpu is read only at the two ends of the timed part.
	cpu cpuTime
}

func (t *trial) meter(warmUp, total int) *meter {
	m := &meter{trial: t, warmUp: warmUp, total: total}
	m.from = mark{cpu: t.stack.cpuTime(), at: time.Now(), trips: t.trips.Load()}
	if warmUp == 0 {
		m.startProfile()
	}
	t.cleanup(m.stopProfile)
	return m
}

// add counts finished work. Work that is over in one step is timed from the start,
// and work that comes after the total is not timed.
func (m *meter) add(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last.done >= m.total {
		return
	}
	m.last = mark{at: time.Now(), done: m.last.done + n, trips: m.trial.trips.Load()}
	switch {
	case m.last.done >= m.total:
		m.last.cpu = m.trial.stack.cpuTime()
	case m.from.done < m.warmUp && m.last.done >= m.warmUp:
		m.from = m.last
		m.from.cpu = m.trial.stack.cpuTime()
		m.startProfile()
	}
}

func (m *meter) done() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last.done
}

// wait returns the figures once all of the work is done.
func (m *meter) wait(ctx context.Context) (figures, error) {
	if err := await(ctx, m.total, func() (int, error) { return min(m.done(), m.total), nil }); err != nil {
		return nil, err
	}
	work := float64(m.last.done - m.from.done)
	return figures{
		perSecond:   work / m.last.at.Sub(m.from.at).Seconds(),
		roundTrips:  float64(m.last.trips-m.from.trips) / work,
		processCPU:  float64((m.last.cpu.process - m.from.cpu.process).Microseconds()) / work,
		postgresCPU: float64((m.last.cpu.postgres - m.from.cpu.postgres).Microseconds()) / work,
	}, m.stopProfile()
}

func (m *meter) startProfile() {
	if !m.trial.profiled {
		return
	}
	var err error
	if m.profile, err = os.Create(filepath.Join(m.trial.stack.dir, m.trial.name+".pprof")); err == nil {
		err = pprof.StartCPUProfile(m.profile)
	}
	if err != nil {
		m.trial.fail(fmt.Errorf("start the profile: %w", err))
	}
}

func (m *meter) stopProfile() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := m.profile
	if file == nil {
		return nil
	}
	m.profile = nil
	pprof.StopCPUProfile()
	m.trial.stack.profiles = append(m.trial.stack.profiles, file.Name())
	return file.Close()
}

// mergeProfiles is needed because the runtime cannot pause a profile.
func (s *stack) mergeProfiles(ctx context.Context) error {
	if len(s.profiles) == 0 {
		return errors.New("--cpuprofile: nothing was timed for long enough to profile")
	}
	args := append([]string{"tool", "pprof", "-proto", "-output", s.cpuProfile}, s.profiles...)
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("--cpuprofile: go tool pprof: %w\n%s", err, output)
	}
	return nil
}
