package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/outbox"
)

func init() {
	bulk, prompt := bulkDebezium.side(), promptDebezium.side()
	var measures []measure
	for _, mode := range []outbox.Mode{outbox.ModePoll, outbox.ModeWAL} {
		ours := relayRival(mode).side()
		measures = append(measures,
			measure{string(mode) + "-throughput", perSecond, ours, bulk, atLeast(2)},
			measure{string(mode) + "-p99", p99, ours, prompt, atMost(0.5)},
			measure{string(mode) + "-p50", p50, ours, prompt, target{}},
			measure{string(mode) + "-memory", megabytes, ours, prompt, atMost(0.25)},
		)
	}
	register(group{name: "debezium", rank: 35, optional: true, apache: true, measures: measures})
}

const (
	rivalWarmUp, rivalBacklog = 300_000, 300_000

	rivalSettings = "Beside Debezium: always on Apache Kafka, each side one process that sends Debezium's format. After a warm-up of 300,000 events " +
		"it is paused while 300,000 more commit, 5,000 a transaction, and is timed from the broker's first record to its last. " +
		"Latency follows in the same process, and Debezium has one run of it to warm up. Memory is that process's resident peak, read on Linux."
)

// rival is a sender that runs as a process of its own, through all of a trial.
type rival struct {
	name string
	sender
	// phases follow the warm-up. Of two of a kind, the later one counts.
	phases []phase
	// launch returns once new events will be sent.
	launch func(ctx context.Context, t *trial) (*process, error)
}

type phase int

const (
	backlogPhase phase = iota
	latencyPhase
)

type process struct {
	*os.Process
	// verify, if set, ends the process and judges how it sent its last events.
	verify func(events int) error
}

func (r rival) side() *side {
	r.start = func(context.Context, *trial) error { return nil }
	steady := latency("", r.sender)
	return &side{name: r.name, settings: append([]string{rivalSettings}, steady.settings...), run: func(ctx context.Context, t *trial) (figures, error) {
		t.profiled = false // this process holds only the writers
		if err := t.startBroker(); err != nil {
			return nil, err
		}
		p, err := r.launch(ctx, t)
		if err != nil {
			return nil, err
		}
		t.cleanup(func() error {
			_ = p.Signal(syscall.SIGCONT) // a paused process cannot end; this fails only if it has ended
			return nil
		})

		t.topicPrefix = debeziumPrefix
		if _, err := r.burst(p, rivalWarmUp).run(ctx, t); err != nil {
			return nil, err
		}
		var got [2]figures
		for i, phase := range r.phases {
			t.topicPrefix = fmt.Sprint(debeziumPrefix, i, ".")
			timed := steady
			if phase == backlogPhase {
				timed = r.burst(p, rivalBacklog)
			}
			if got[phase], err = timed.run(ctx, t); err != nil {
				return nil, err
			}
			if err := t.exec(ctx, `DROP TABLE IF EXISTS orders`); err != nil { // each run of latency makes it
				return nil, err
			}
		}
		peak, err := residentPeak(p.Pid)
		if err == nil && p.verify != nil {
			err = p.verify(t.size(rivalBacklog) + t.size(latencyEvents))
		}
		all := figures{perSecond: got[backlogPhase][perSecond], p50: got[latencyPhase][p50], p99: got[latencyPhase][p99], megabytes: float64(peak) / 1e6}
		maps.DeleteFunc(all, func(_ unit, value float64) bool { return value == 0 })
		return all, err
	}}
}

// burst builds a backlog behind a paused process. Writers that ran beside it would
// set its pace, and a relay that was restarted would read the table, not the WAL.
func (r rival) burst(p *process, events int) *side {
	r.start = func(context.Context, *trial) error { return p.Signal(syscall.SIGCONT) }
	timed := drain("", r.sender, standard(events))
	return &side{run: func(ctx context.Context, t *trial) (figures, error) {
		if err := p.Signal(syscall.SIGSTOP); err != nil {
			return nil, err
		}
		return timed.run(ctx, t)
	}}
}

func relayRival(mode outbox.Mode) rival {
	r := rival{name: fmt.Sprintf("relay in %s mode", mode), sender: ourOutbox, phases: []phase{backlogPhase, latencyPhase}}
	r.settings = "Relay beside Debezium: on its defaults, but for a Lease and a MaxLag of a minute to outlast the pause. " +
		"In WAL mode the side fails unless one stream carried every timed event."
	r.launch = func(ctx context.Context, t *trial) (*process, error) {
		c, err := startChild(ctx, t, childSettings{Mode: mode, Format: outbox.FormatDebezium, Lease: time.Minute, MaxLag: time.Minute})
		if err != nil {
			return nil, err
		}
		if mode == outbox.ModePoll {
			return &process{Process: c.process}, c.log.await(ctx, "relay is leading")
		}
		verify := func(events int) error {
			if _, err := c.stop(); err != nil {
				return err
			}
			// A stream that lasted until the end carried the last of the events.
			ends := c.log.find("relay has stopped streaming")
			if len(ends) != 1 || ends[0].Level != "INFO" {
				return errors.New("the stream broke, so the figures may be the table's")
			}
			if ends[0].Events < events {
				return fmt.Errorf("only %d of the %d timed events came from the stream", ends[0].Events, events)
			}
			return nil
		}
		return &process{c.process, verify}, c.log.await(ctx, "relay is streaming from the WAL")
	}
	return r
}
