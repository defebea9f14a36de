// Package engine takes each message through its life in a consumer. It holds no SQL.
//
// A [Delivery] is one message, live from a subscriber or stored in the inbox, or passed to
// a handler directly. It goes through four steps:
//
//	admit    find its id and its handler, and queue it behind those of its key  (admit.go)
//	look up  ask whether it is a repeat, or must wait; many in one statement    (lookup.go)
//	run      call the user's code on a group of deliveries, and commit          (start.go, run.go)
//	decide   from the result and its history: ack, retry, store or hand back    (decide.go)
//
// A retry goes back to the look-up, and a store goes through the inbox's writer (storing.go).
// Settling is the only exit (handler.go). Stored messages come back through feed.go.
//
// A subscription puts its handler on record (record.go), reports on it (report.go), and follows
// an operator's pause and limits (limits.go) and replays (term.go).
package engine

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
)

// Config is middleware.Config, checked and filled in.
type Config struct {
	Consumer *store.Consumer
	ID       func(*message.Message) (string, error)
	// CustomID: the user has said what identifies an event.
	CustomID  bool
	TxOptions pgx.TxOptions
	TimeLimit time.Duration
	Policy    retry.Policy
	NoInbox   bool
}

// Engine runs the handlers of one consumer.
type Engine struct {
	Config
	inbox  *Inbox
	meters *instruments

	handlers sync.Map // handlerKey → *handler
	// noted counts the messages that have been tracked for a crash.
	noted   atomic.Int64
	unnamed unnamed
}

// New returns an engine. It starts nothing.
func New(cfg Config) *Engine {
	return &Engine{Config: cfg, inbox: NewInbox(cfg.Consumer, cfg.Policy), meters: newInstruments(cfg.Consumer)}
}

// Inbox returns the inbox that the engine's subscriptions share.
func (e *Engine) Inbox() *Inbox { return e.inbox }

// Handle takes a message to its end, and returns what the router is to be told.
func (e *Engine) Handle(msg *message.Message, work *Work) error {
	d, admitted, err := e.admit(msg, work)
	if err != nil {
		return err
	}
	if !admitted {
		<-d.done
		return d.answer()
	}
	d.handler.submit(d)
	d.await()
	d.logHandBack()
	return d.answer()
}

// handlerKey is a handler's name in the router, and the topic of its subscription if it has one.
type handlerKey struct {
	name, topic string
	// storedAs is set for a handler on record. fenced and generation are those of its term.
	storedAs   string
	fenced     bool
	generation int64
}

func (key handlerKey) queue(c *store.Consumer) store.Queue {
	q := store.Queue{Consumer: c, Handler: cmp.Or(key.storedAs, pg.Name(key.name)), Topic: key.topic}
	if key.fenced {
		return q.Fenced(key.generation)
	}
	return q
}

func (e *Engine) handlerFor(key handlerKey) *handler {
	stored, known := e.handlers.Load(key)
	if !known {
		stored, _ = e.handlers.LoadOrStore(key, newHandler(e, key))
	}
	h, _ := stored.(*handler)
	return h
}
