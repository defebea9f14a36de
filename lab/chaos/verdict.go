//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/lab/chaos/check"
)

// caughtUp fails unless the topics' groups have committed all that is in them.
func (s *system) caughtUp(ctx context.Context, names ...string) error {
	ends, err := s.admin.ListEndOffsets(ctx, names...)
	if err = errors.Join(err, ends.Error()); err != nil {
		return err
	}
	topicOf := map[string]string{}
	for _, topic := range names {
		topicOf[topic] = topic
	}
	if slices.Contains(names, single) {
		topicOf[mirror] = single
	}
	for group, topic := range topicOf {
		committed, err := s.admin.FetchOffsets(ctx, group)
		if err != nil {
			return err
		}
		var lag int64
		for partition, end := range ends[topic] {
			at, _ := committed.Lookup(topic, partition)
			lag += end.Offset - max(at.At, 0)
		}
		if lag > 0 {
			return fmt.Errorf("%s has %d records to go", group, lag)
		}
	}
	return nil
}

// drain waits until the system says that it has nothing left to do. Whether that is
// true is for the checker to say.
func (s *system) drain(ctx context.Context) error {
	letters, err := inbox.NewStore(s.db, "")
	if err != nil {
		return err
	}
	var before int64
	return s.until(ctx, func() error {
		abandoned, err := letters.Retry(ctx, inbox.Filter{Consumer: "chaos", Error: errDependencyDown.Error()})
		if err != nil {
			return err
		}
		s.givenUp += abandoned
		// A message whose process is killed four times in a row is blamed for it.
		if n, err := letters.Retry(ctx, inbox.Filter{Consumer: "chaos"}); err != nil {
			return err
		} else if n > 0 {
			s.say("retried %d dead letters", n)
		}
		var unsent, stored, sagas, seq int64
		err = s.db.QueryRow(ctx, `SELECT (SELECT count(*) FROM millrace.outbox_pending), (SELECT count(*) FROM millrace.inbox),
			(SELECT count(*) FROM millrace.sagas WHERE status NOT IN ('completed', 'compensated')),
			(SELECT last_value FROM millrace.outbox_seq) + (SELECT sum(turn)::bigint FROM sinks)`).Scan(&unsent, &stored, &sagas, &seq)
		if err == nil && unsent+stored+sagas > 0 {
			err = fmt.Errorf("%d events are unsent, %d in the inbox, and %d sagas unfinished", unsent, stored, sagas)
		}
		if err = errors.Join(err, s.caughtUp(ctx, topics...)); err != nil {
			before = 0
		} else if seq != before {
			before, err = seq, errors.New("work is still moving between the database and the broker")
		}
		return err
	})
}

// sights are lines of the children's logs that show which paths a run has taken.
var sights = []string{
	"rolled back on purpose", "relay is leading", "relay is streaming from the WAL", "is parked", "relay has caught up with a partition",
	"message failed and will be tried again", "dead letter",
}

// judge ends the workload and checks its history.
func (s *system) judge(ctx context.Context) error {
	s.stop(syscall.SIGTERM, writers...)
	s.say("writers have stopped; waiting for the rest to finish")
	stuck := s.drain(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if stuck != nil {
		stuck = fmt.Errorf("not finished after %v: %w", s.patience, stuck)
	}
	var history check.History
	err := s.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		history, err = check.Load(ctx, conn.Conn())
		return err
	})
	if err != nil {
		return errors.Join(stuck, err)
	}
	if history.Replies, err = s.replyTimes(ctx); err != nil {
		return errors.Join(stuck, err)
	}
	history.Compacted = state
	history.LastValues, err = s.lastValues(ctx)
	if err != nil {
		return errors.Join(stuck, err)
	}
	history.Spells, history.GivenUp = s.spells, s.givenUp
	report := check.Check(history)
	report.Mirror(history, single)
	s.say("%d events committed, %d effects; %d sagas, of which %d completed and %d compensated, %d of them after a timeout",
		len(history.Written), len(history.Effects), len(history.Sagas), report.Completed, report.Compensated, report.TimedOut)
	s.say("%d of the sagas were trips, with parallel steps, a condition, a signal and a timer", report.Trips)
	s.say("%d keys of the compacted topic have a last value", len(history.LastValues))

	var logs []byte
	for _, p := range s.processes {
		text, _ := os.ReadFile(p.log.Name()) // only for the counts below
		logs = append(logs, text...)
	}
	for _, sight := range sights {
		s.say("logged %d times: %s", strings.Count(string(logs), sight), sight)
	}

	problems := []error{stuck}
	for _, kind := range slices.Sorted(maps.Keys(report.Violations)) {
		problems = append(problems, fmt.Errorf("%s%s: %d", violation, kind, report.Violations[kind]))
	}
	for _, example := range report.Examples {
		s.say("%s", example)
	}
	if len(history.Written) == 0 || len(history.Sagas) == 0 {
		problems = append(problems, errors.New("the run committed no event or no saga, and so proves nothing"))
	}
	return errors.Join(problems...)
}

const violation = "violation: "
