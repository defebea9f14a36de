package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/outbox"
)

func init() {
	theirs := debeziumRouter.side()
	var measures []measure
	for _, mode := range []outbox.Mode{outbox.ModePoll, outbox.ModeWAL} {
		ours := relayRival(mode).side()
		measures = append(measures,
			measure{string(mode) + "-throughput", perSecond, ours, theirs, atLeast(2)},
			measure{string(mode) + "-p99", p99, ours, theirs, atMost(0.5)},
			measure{string(mode) + "-p50", p50, ours, theirs, target{}},
			measure{string(mode) + "-memory", megabytes, ours, theirs, atMost(0.25)},
		)
	}
	register(group{name: "debezium", rank: 35, optional: true, apache: true, measures: measures})
}

const (
	rivalWarmUp, rivalBacklog = 300_000, 300_000

	rivalSettings = "Beside Debezium: always on Apache Kafka, each side one process that sends Debezium's format. After a warm-up of 300,000 events " +
		"it is paused while 300,000 more commit, 5,000 a transaction, and is timed from the broker's first record to its last. " +
		"Latency follows in the same process, which a JVM has had one more run of. Memory is that process's resident peak, read on Linux."
)

// rival is a sender that runs as a process of its own, through all of a trial.
type rival struct {
	name string
	sender
	// jvm: it needs a warm-up for small transactions too.
	jvm bool
	// launch returns once new events will be sent.
	launch func(ctx context.Context, t *trial) (*process, error)
}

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

		phases := []*side{r.burst(p, rivalWarmUp), r.burst(p, rivalBacklog), steady}
		if r.jvm {
			phases = append(phases, steady)
		}
		got := make([]figures, len(phases))
		for i, phase := range phases {
			t.topicPrefix = fmt.Sprint(debeziumPrefix, i, ".")
			if got[i], err = phase.run(ctx, t); err != nil {
				return nil, err
			}
			if err := t.exec(ctx, `DROP TABLE IF EXISTS orders`); err != nil {
				return nil, err
			}
		}
		peak, err := residentPeak(p.Pid)
		if err == nil && p.verify != nil {
			err = p.verify(t.size(rivalBacklog) + t.size(latencyEvents))
		}
		last := got[len(got)-1]
		return figures{perSecond: got[1][perSecond], p50: last[p50], p99: last[p99], megabytes: float64(peak) / 1e6}, err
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
	r := rival{name: fmt.Sprintf("relay in %s mode", mode), sender: ourOutbox}
	r.settings = "Relay beside Debezium: on its defaults, but for a Lease and a MaxLag of a minute to outlast the pause. " +
		"In WAL mode the side fails unless one stream carried every timed event."
	r.launch = func(ctx context.Context, t *trial) (*process, error) {
		c, err := startChild(ctx, t, outbox.RelayConfig{
			Mode: mode, Format: outbox.FormatDebezium, Lease: time.Minute, WAL: outbox.WALConfig{MaxLag: time.Minute},
		})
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
