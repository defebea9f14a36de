package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

// However many handlers a consumer has, one statement reads their records and one saves their reports.
const (
	readEvery   = time.Second
	reportEvery = 5 * time.Second
	// reportGap keeps many subscriptions that have news from each causing a report.
	reportGap = 250 * time.Millisecond
	// lastReportTimeout is how long a report that a subscription has ended may hold up a shutdown.
	lastReportTimeout = time.Second
)

func (in *Inbox) members() []*Subscription {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Collect(maps.Keys(in.subscriptions))
}

// keepRecords has the subscriptions follow their records, and reports on them, until ctx ends.
func (in *Inbox) keepRecords(ctx context.Context) error {
	var reportedAt time.Time
	// said has what an operator may be waiting to hear from each instance.
	said := map[string]news{}
	for failures := 0; ctx.Err() == nil; {
		beats, err := in.followRecords(ctx)
		now := map[string]news{}
		for _, beat := range beats {
			now[beat.Instance] = newsIn(beat)
		}
		if len(beats) > 0 && (time.Since(reportedAt) >= reportEvery || !maps.Equal(now, said)) {
			err = in.consumer.Beat(ctx, beats)
			if err == nil {
				reportedAt, said = time.Now(), now
			}
		}
		if err != nil {
			failures++
			in.interrupted(ctx, failures, err)
			continue
		}
		failures = 0
		pause.For(ctx, reportGap)
		pause.Until(ctx, readEvery-reportGap, in.mustReport)
	}
	return nil
}

// news is the part of a report that is sent as soon as it changes.
type news struct {
	handlerID, name, obstacle string
	revision, replayLeft      int64
	measured, unwrapped       bool
	pausing, succeeded        bool
}

func newsIn(b store.Heartbeat) news {
	return news{b.HandlerID, b.Name, b.Obstacle, b.Revision, b.ReplayLeft, b.Lag != nil, b.Unwrapped, b.Pausing, !b.LastSuccess.IsZero()}
}

// followRecords gives each subscription its record, and returns their reports.
func (in *Inbox) followRecords(ctx context.Context) (beats []store.Heartbeat, err error) {
	members := slices.DeleteFunc(in.members(), func(s *Subscription) bool { return s.storeFirst || closed(s.stopping) })
	if len(members) == 0 {
		return nil, nil
	}
	readAt := time.Now()
	records, err := in.consumer.Records(ctx)
	if err != nil {
		return nil, err
	}
	var unrecorded []*Subscription
	for _, s := range members {
		if known := s.current(); known != nil && records[known.ID].ID != "" {
			s.apply(records[known.ID], readAt)
		} else {
			unrecorded = append(unrecorded, s)
		}
	}
	for _, s := range unrecorded {
		if failed := s.registerIfIdle(ctx); failed != nil {
			s.logUnrecorded(ctx, failed)
		}
	}
	for _, s := range members {
		if beat, onRecord := s.heartbeat(time.Now()); onRecord {
			beats = append(beats, beat)
		}
	}
	return beats, nil
}

// logUnrecorded says, about once a minute, why the handler is not on record.
func (s *Subscription) logUnrecorded(ctx context.Context, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() == nil && time.Since(s.meter.loggedAt) > time.Minute {
		s.meter.loggedAt = time.Now()
		s.inbox.consumer.Log.Error("handler cannot start, and will try again", "topic", s.topic, "group", s.group, "error", err)
	}
}

// reportStop says that the subscription has ended. If that fails, its last report grows old.
func (s *Subscription) reportStop() {
	beat, onRecord := s.heartbeat(time.Now())
	if !onRecord {
		return
	}
	beat.Stopped = true
	ctx, cancel := context.WithTimeout(context.Background(), lastReportTimeout)
	defer cancel()
	_ = s.inbox.consumer.Beat(ctx, []store.Heartbeat{beat})
}

// heartbeat returns the subscription's report.
func (s *Subscription) heartbeat(now time.Time) (beat store.Heartbeat, onRecord bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record == nil {
		return beat, false
	}
	var seen reading
	if h := s.handler.Load(); h != nil {
		h.mu.Lock()
		seen = h.read()
		beat.LastSuccess = h.breaker.lastSuccess
		h.mu.Unlock()
	}
	paused := s.record.PausedAt != nil
	// Messages of a handler that is held back on purpose are meant to wait.
	heldBack := paused || s.record.Replay.State == store.Preparing
	beat.Report = s.meter.report(now, seen, heldBack, s.record.Rate > 0)
	beat.HandlerID, beat.Instance = s.record.ID, s.instance
	beat.Name, beat.Revision, beat.Unwrapped = s.name, s.record.Revision, s.unwrapped
	beat.Pausing = paused && seen.running > 0
	if s.obstacle != "" {
		beat.Obstacle = s.obstacle
	}
	return beat, true
}

// measureLag asks the subscriber for its backlog until the term ends, and notices the end of a replay.
func (s *Subscription) measureLag(ctx context.Context, t *term) {
	for wait := reportGap; pause.For(ctx, wait); {
		asking, cancel := context.WithTimeout(ctx, 2*reportEvery)
		backlog, err := s.log.Backlog(asking)
		cancel()
		if ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		record := s.record
		replaying := record != nil && t.fenced && record.Replay.Generation == t.generation && record.Replay.State == store.Running
		s.meter.measured(time.Now(), backlog, err)
		finished := false
		if replaying && err == nil {
			s.meter.replayGeneration, s.meter.replayLeft = t.generation, backlog.Spans.Before(record.Replay.Spans)
			finished = s.meter.replayLeft == 0
		}
		s.mu.Unlock()

		wait = reportEvery
		if replaying {
			wait = readEvery
		}
		if finished && s.queueOf(record).FinishReplay(ctx, t.generation) == nil {
			s.inbox.consumer.Log.Info("replay has finished", "handler", record.Name)
		}
	}
}
