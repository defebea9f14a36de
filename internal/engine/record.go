package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// steering is what a subscription has for being on record: it follows what an operator asks
// of its handler, and reports on it. A subscription to a Publisher's messages does neither.
type steering struct {
	instance string
	// group and log are set by the subscriber, before its Subscribe returns. log is nil unless it attaches one.
	group string
	log   flow.Log
	// attachable is cleared by the first subscriber that attaches, or when Subscribe returns.
	attachable atomic.Bool
	// registering is held, by sending to it, while the handler is put on record.
	registering chan struct{}
	// paused is read for each message, and resumed is raised when it is cleared.
	paused  atomic.Bool
	resumed pause.Signal
	// changed is raised for each new record.
	changed pause.Signal
	// watching is set while a message is watched for being acked by a handler that is not wrapped.
	watching atomic.Bool

	mu sync.Mutex
	// name is the handler's in the router, through pg.Name, and empty until it is known.
	name string
	// record is nil until the handler is on record. readAt is a time before it was read.
	record *store.Record
	readAt time.Time
	// term is nil while the topic is not being read.
	term *term
	// over is set once the subscriber has closed its channel. serving counts the term.
	over      bool
	serving   sync.WaitGroup
	unwrapped bool
	obstacle  string
	meter     meter
}

func (st *steering) init(name string) {
	host, _ := os.Hostname()
	st.instance = fmt.Sprintf("%s/%d/%s", pg.Text(host), os.Getpid(), rand.Text()[:6])
	st.name = pg.Name(name)
	st.registering, st.resumed, st.changed = make(chan struct{}, 1), pause.NewSignal(), pause.NewSignal()
	st.attachable.Store(true)
}

// Attach implements [flow.Link]. It refuses a second handler of one topic in one group.
func (s *Subscription) Attach(group string, log flow.Log) (bool, error) {
	if !s.attachable.CompareAndSwap(true, false) {
		return false, nil
	}
	s.group, s.log = pg.Name(group), log
	if !s.inbox.takeGroup(s) {
		return false, fmt.Errorf("two handlers of topic %q are in the group %q, and would each get only a part of its events; give each a group of its own", s.topic, group)
	}
	return true, nil
}

type topicGroup struct{ topic, group string }

// takeGroup reports false if another subscription that has not ended has the same topic and group.
func (in *Inbox) takeGroup(s *Subscription) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	key := topicGroup{s.topic, s.group}
	if stopping, taken := in.groups[key]; taken && !closed(stopping) {
		return false
	}
	in.groups[key] = s.stopping
	return true
}

func (s *Subscription) current() *store.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// register puts the handler on record under a name, which may be empty.
func (s *Subscription) register(ctx context.Context, name string) error {
	_, replayable := s.log.(flow.Rewinder)
	found, err := s.inbox.consumer.Register(ctx, store.Registration{Topic: s.topic, Group: s.group, Name: name, Instance: s.instance, Replayable: replayable})
	if err != nil {
		err = fmt.Errorf("middleware: put the handler on record: %w", err)
		s.setObstacle(err)
		return err
	}
	log := s.inbox.consumer.Log.With("handler", name, "topic", s.topic, "group", s.group)
	if found.FormerName != "" && found.FormerName != found.Name {
		log.Warn("handler has a new name, and keeps its claims and stored messages; if it is another handler, it needs a group of its own", "former_name", found.FormerName)
	}
	if found.FormerGroup != "" && found.FormerGroup != s.group {
		log.Warn("handler has a new group, and still drops the events that it has handled; `millrace consumers replay` has them take effect again", "former_group", found.FormerGroup)
	}
	s.mu.Lock()
	s.name, s.obstacle = name, ""
	s.mu.Unlock()
	s.apply(found.Record, time.Now())
	s.inbox.mustReport.Raise()
	return nil
}

// registerIfIdle registers under the name that is known, unless a message is doing so.
func (s *Subscription) registerIfIdle(ctx context.Context) error {
	select {
	case s.registering <- struct{}{}:
	default:
		return nil
	}
	defer func() { <-s.registering }()
	s.mu.Lock()
	name := s.name
	s.mu.Unlock()
	if name == "" && s.group == "" {
		return nil
	}
	return s.register(ctx, name)
}

func (s *Subscription) setObstacle(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.obstacle = ""
	if err != nil {
		s.obstacle = pg.Text(err.Error())
	}
}

// apply follows a record, unless one that was read later is being followed.
func (s *Subscription) apply(record store.Record, readAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if readAt.Before(s.readAt) {
		return
	}
	s.record, s.readAt = &record, readAt
	if s.term != nil && s.term.fenced && s.term.generation != record.Replay.Generation {
		s.term.end()
	}
	paused := record.PausedAt != nil
	if s.paused.Swap(paused) != paused {
		s.inbox.consumer.Log.Info("handler follows an operator", "handler", record.Name, "topic", s.topic, "paused", paused)
		s.resumed.Raise()
		s.inbox.changed.Raise()
	}
	if h := s.handler.Load(); h != nil {
		h.follow(&record)
	}
	s.changed.Raise()
}

// errNotReady is why a message is handed back before it has a handler.
var errNotReady = errors.New("the subscription has no handler yet")

// bind gives the subscription its handler, once that is on record under its name in the router.
// It waits out an outage of the database. It does not heed the message's context, since one
// that was acked early has ended, and does not come again.
func (s *Subscription) bind(e *Engine, name string) error {
	ctx := s.lifetime
	select {
	case s.registering <- struct{}{}:
	case <-ctx.Done():
		return errNotReady
	}
	defer func() { <-s.registering }()

	for failures := 1; s.handler.Load() == nil; failures++ {
		s.mu.Lock()
		registered := s.record != nil && s.name == pg.Name(name)
		s.mu.Unlock()
		if registered || name == "" {
			return s.makeHandler(e, name)
		}
		err := s.register(ctx, pg.Name(name))
		_, taken := errors.AsType[*store.NameTakenError](err)
		switch {
		case ctx.Err() != nil:
			return errNotReady
		case taken || err != nil && databaseResult(err).outcome == databaseRefused:
			e.Consumer.Log.Error("message was not handled and will be delivered again", "handler", name, "error", err)
			pause.For(ctx, time.Second) // some subscribers redeliver at once
			return errNotReady
		case err != nil:
			s.inbox.interrupted(ctx, failures, err)
		}
	}
	return nil
}

// makeHandler sets the handler of the present term.
func (s *Subscription) makeHandler(e *Engine, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil {
		return errNotReady
	}
	key := handlerKey{name: name, topic: s.topic, fenced: s.term.fenced, generation: s.term.generation}
	if name != "" {
		key.storedAs = s.record.StoredAs
	}
	h := e.handlerFor(key)
	if s.record != nil {
		h.follow(s.record)
	}
	s.handler.Store(h)
	s.unwrapped = false
	s.inbox.changed.Raise()
	return nil
}

// watchUnwrapped notices a handler that is not wrapped, by a message that is acked although
// no wrapped handler has had one. It watches one message at a time, and only until then.
func (s *Subscription) watchUnwrapped(d *Delivery) {
	if s.handler.Load() != nil || !s.watching.CompareAndSwap(false, true) {
		return
	}
	go func() {
		select {
		case <-d.original.Acked():
		case <-d.original.Nacked():
		case <-s.stopping:
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unwrapped = closed(d.original.Acked()) && d.takenBy.Load() == nil && s.handler.Load() == nil
		s.watching.Store(s.unwrapped)
		if s.unwrapped {
			s.inbox.consumer.Log.Error("message was acked and no wrapped handler has seen one, so repeats are not dropped; "+
				"wrap the handler with once.Handle or once.Middleware, unless a middleware dropped it on purpose", "topic", s.topic, "group", s.group)
			s.inbox.mustReport.Raise()
		}
	}()
}

// awaitResume leaves messages with the subscriber while the handler is paused.
func (s *Subscription) awaitResume() {
	for s.paused.Load() && !closed(s.stopping) {
		select {
		case <-s.resumed:
		case <-s.stopping:
		}
	}
}

// keyName returns the name that the handler's idempotency keys are made from, which a rename does not change.
func (h *handler) keyName() string {
	if h.queue.Handler == pg.Name(h.name) {
		return h.name
	}
	return h.queue.Handler
}
