package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/internal/cause"
)

// Run runs the service until ctx ends, SIGINT or SIGTERM arrives, or a part fails for a reason that
// waiting will not mend. Outages of the database and of Kafka are waited out. It then stops in order:
//
//  1. /readyz fails, and requests and tasks finish.
//  2. Running handlers finish. Messages that have not started stay in Kafka.
//  3. The relay sends the events that all of these added, and hands over.
//  4. The connections are closed.
//
// It returns nil unless a part failed. A second signal ends the process at once, which loses nothing.
// A service runs once.
func (s *Of[T]) Run(ctx context.Context) error {
	if s.started.Swap(true) {
		return errors.New("service: Run was called twice; make a new service")
	}
	defer s.Close()
	if s.cfg.Listener != nil {
		defer s.cfg.Listener.Close()
	}
	err := errors.Join(s.mistakes...)
	if err == nil {
		err = s.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("service: %w", err)
	}
	return nil
}

func (s *Of[T]) run(ctx context.Context) error {
	running, stop := s.untilSignal(ctx)
	defer stop()
	values := cause.WithSchema(context.WithoutCancel(ctx), s.cfg.Schema)
	stopMetrics, err := s.serveMetrics(values)
	if err != nil {
		return err
	}
	defer stopMetrics()
	intake, handlers, relay := newStage(values, stop), newStage(values, stop), newStage(values, stop)

	s.cfg.Logger.Info("service is starting", "name", s.cfg.Name, "schema", s.cfg.Schema)
	if s.routes != nil {
		intake.start(s.serveRoutes)
	}
	for _, task := range s.tasks {
		intake.start(task)
	}
	// The relay starts after the topics exist, or a broker might create one with its own defaults.
	topicsErr := s.createTopics(running)
	if topicsErr == nil && running.Err() == nil {
		handlers.start(s.runRouter)
		if s.relay != nil {
			relay.start(s.runRelay)
		}
		<-running.Done()
	}

	stop()
	s.stopping.Store(true)
	s.cfg.Logger.Info("service is stopping", "name", s.cfg.Name)
	intakeErr := intake.stop(s.cfg.DrainTimeout + closeTimeout)
	handlersErr := handlers.stop(s.cfg.DrainTimeout + 3*closeTimeout)
	relayErr := relay.stop(s.cfg.DrainTimeout + s.cfg.Relay.DrainTimeout + 3*closeTimeout)
	return errors.Join(topicsErr, intakeErr, handlersErr, relayErr)
}

// untilSignal returns a context that also ends at a signal. After stop, signals have their usual effect.
func (s *Of[T]) untilSignal(ctx context.Context) (_ context.Context, stop context.CancelFunc) {
	if s.cfg.IgnoreSignals {
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// runRouter returns once ctx has ended and the running handlers have finished.
func (s *Of[T]) runRouter(ctx context.Context) (err error) {
	// The router does not close its subscribers if it fails to start.
	defer func() { err = errors.Join(err, s.subscribers.close(nil)) }()
	// The router gets a context of its own, so that a shutdown does not fail its start.
	routing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	returned := make(chan error, 1)
	go func() { returned <- s.router.Run(routing) }()
	select {
	case err := <-returned:
		return err
	case <-s.router.Running():
	}

	checking, stopChecking := context.WithCancel(ctx)
	var check sync.WaitGroup
	check.Go(func() { s.nameMissingTopics(checking) })
	defer check.Wait()
	defer stopChecking()

	select {
	case err := <-returned:
		return errors.Join(err, errors.New("the router was closed, or all of its handlers have stopped"))
	case <-ctx.Done():
	}
	err = s.router.Close()
	return errors.Join(err, <-returned)
}

// runRelay relays until ctx has ended and the events that were committed by then have been sent.
func (s *Of[T]) runRelay(ctx context.Context) error {
	relaying, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	returned := make(chan error, 1)
	go func() { returned <- s.relay.Run(relaying) }()
	select {
	case err := <-returned:
		return err
	case <-ctx.Done():
	}
	flushing, cancel := context.WithTimeout(relaying, s.cfg.DrainTimeout)
	defer cancel()
	if err := s.relay.Flush(flushing); err != nil {
		s.cfg.Logger.Warn("service may leave events unsent; they stay in the outbox for the next relay", "error", err)
	}
	stop()
	return <-returned
}

// stage is parts that run side by side and stop together.
type stage struct {
	ctx    context.Context
	cancel context.CancelFunc
	// failed starts the service's shutdown.
	failed  func()
	running sync.WaitGroup

	mu   sync.Mutex
	errs []error
}

func newStage(ctx context.Context, failed func()) *stage {
	s := &stage{failed: failed}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *stage) start(part func(context.Context) error) {
	s.running.Go(func() {
		err := part(s.ctx)
		stopped := s.ctx.Err() != nil && errors.Is(err, context.Canceled)
		if err != nil && !stopped {
			s.fail(err)
		}
	})
}

func (s *stage) fail(err error) {
	s.mu.Lock()
	s.errs = append(s.errs, err)
	s.mu.Unlock()
	s.failed()
}

// stop ends the parts' context and waits for them, but not for ever on one that ignores it.
func (s *stage) stop(limit time.Duration) error {
	s.cancel()
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		s.running.Wait()
	}()
	select {
	case <-returned:
	case <-time.After(limit):
		s.fail(fmt.Errorf("a task or another part had not returned %v after its context ended", limit))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.errs...)
}
