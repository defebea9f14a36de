package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/saga"
)

// Handle has fn take each event of a topic once, as [middleware.Consumer.Handle] does.
// Its consumer group is the service's name, a dot and the handler's name. Claims and offsets
// are kept under these names, so a handler with a new name starts again from the first event,
// unless `millrace consumers rename` has given it the old one's claims.
func (s *Of[T]) Handle(name, topic string, fn func(ctx context.Context, tx T, msg *message.Message) error, options ...middleware.HandleOption) {
	s.handle(name, topic, s.consumer.Handle(fn, options...), checkGiven(fn != nil))
}

// HandleLazy is [Of.Handle] for a function that begins its transaction when it needs it. See
// [middleware.Consumer.HandleLazy].
func (s *Of[T]) HandleLazy(name, topic string, fn func(ctx context.Context, begin func() (T, error), msg *message.Message) error) {
	s.handle(name, topic, s.consumer.HandleLazy(fn), checkGiven(fn != nil))
}

// HandleBatch is [Of.Handle] for many messages in one transaction. See [middleware.Consumer.HandleBatch].
func (s *Of[T]) HandleBatch(name, topic string, cfg middleware.BatchConfig, fn func(ctx context.Context, tx T, msgs []*message.Message) error) {
	s.handle(name, topic, s.consumer.HandleBatch(cfg, fn), checkGiven(fn != nil))
}

// HandleTyped is [Of.Handle] with a function for each event type, made by [typed.On].
func (s *Of[T]) HandleTyped(name, topic string, cfg typed.Config, routes ...typed.Route[T]) {
	fn, err := typed.Handler(cfg, routes...)
	s.handle(name, topic, s.consumer.Handle(fn), err)
}

func checkGiven(given bool) error {
	if !given {
		return errors.New("its function is nil")
	}
	return nil
}

// handle adds a wrapped handler to the router, unless it came with a mistake.
func (s *Of[T]) handle(name, topic string, handler message.NoPublishHandlerFunc, mistake error) {
	name, topic = setting.Trim(name), setting.Trim(topic)
	if name == "" {
		mistake = errors.New("it needs a name")
	}
	s.add(fmt.Sprintf("handler %.100q", name), cmp.Or(mistake, wire.CheckTopic(topic)), func() {
		s.router.AddConsumerHandler(name, topic, s.consumer.SubscriberFor(name, s.Subscriber(name)), handler)
	})
}

// add calls register, or keeps the mistake for Run to report.
func (s *Of[T]) add(what string, mistake error, register func()) {
	if s.started.Load() {
		panic("service: " + what + " was added after Run was called")
	}
	if mistake == nil {
		mistake = catchSecondName(register)
	}
	if mistake != nil {
		s.mistakes = append(s.mistakes, fmt.Errorf("%s: %w", what, mistake))
	}
}

// catchSecondName makes an error of the router's panic at a name that it already has.
func catchSecondName(register func()) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case message.DuplicateHandlerNameError:
			err = fmt.Errorf("the service already has a handler named %.100q", recovered.HandlerName)
		default:
			panic(recovered)
		}
	}()
	register()
	return nil
}

// Orchestrator adds an orchestrator of the definitions, and returns it for starting sagas. List its
// ReplyTopic in [Config.Topics] to have that topic created. The service sets cfg's Consumer and
// Schema. Inbox and Logger are the service's unless they are set.
func (s *Of[T]) Orchestrator(cfg saga.OrchestratorConfig, definitions ...saga.AnyDefinition) (*saga.Orchestrator, error) {
	if err := s.fillSagaConfig(&cfg.Consumer, &cfg.Schema, &cfg.Inbox); err != nil {
		return nil, fmt.Errorf("service: orchestrator: %w", err)
	}
	cfg.Logger = cmp.Or(cfg.Logger, s.cfg.Logger)
	orchestrator, err := s.db.orchestrator(cfg, definitions)
	if err != nil {
		return nil, fmt.Errorf("service: orchestrator: %w", err)
	}
	s.add("orchestrator", nil, func() { orchestrator.Register(s.router, s.subscribers.forSagas()) })
	return orchestrator, nil
}

// Participant has the handlers carry out sagas' commands. It fills in cfg as [Of.Orchestrator] does.
func (s *Of[T]) Participant(cfg saga.ParticipantConfig, handlers ...saga.Handler) {
	mistake := s.fillSagaConfig(&cfg.Consumer, &cfg.Schema, &cfg.Inbox)
	cfg.Logger = cmp.Or(cfg.Logger, s.cfg.Logger)
	participant, err := s.db.participant(cfg, handlers)
	s.add("participant", cmp.Or(mistake, err), func() { participant.Register(s.router, s.subscribers.forSagas()) })
}

func (s *Of[T]) fillSagaConfig(consumer, schema *string, policy *inbox.Policy) error {
	*policy = cmp.Or(*policy, s.cfg.Consumer.Inbox)
	return errors.Join(inherit("its Consumer", consumer, s.cfg.Name), inherit("its Schema", schema, s.cfg.Schema))
}

// Route serves an HTTP handler on [Config.Listen]. The pattern is that of an [http.ServeMux],
// which panics at one that is not valid or conflicts with another.
func (s *Of[T]) Route(pattern string, handler http.Handler) {
	s.add(fmt.Sprintf("route %.100q", pattern), checkGiven(handler != nil), func() {
		if s.routes == nil {
			s.routes = http.NewServeMux()
		}
		s.routes.Handle(pattern, handler)
	})
}

// Idempotent returns a handler, for [Of.Route], that runs fn once for each Idempotency-Key, as
// [httpkey.Keys.Handle] does. The service sets cfg's Schema. Put authentication around the result.
func (s *Of[T]) Idempotent(cfg httpkey.Config, fn func(w http.ResponseWriter, r *http.Request, tx T) error) http.Handler {
	mistake := inherit("its Schema", &cfg.Schema, s.cfg.Schema)
	cfg.Logger = cmp.Or(cfg.Logger, s.cfg.Logger)
	keys, err := s.db.keys(cfg)
	handler := http.NotFoundHandler() // never served, since Run reports the mistake
	s.add("idempotent route", cmp.Or(mistake, err, checkGiven(fn != nil)), func() { handler = keys.Handle(fn) })
	return handler
}

// Go has Run call task in the background. Its context ends as the shutdown begins, and it is
// waited for along with the requests. It may return nil sooner. An error stops the service.
func (s *Of[T]) Go(task func(ctx context.Context) error) {
	s.add("task", checkGiven(task != nil), func() { s.tasks = append(s.tasks, task) })
}
