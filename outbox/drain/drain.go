package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// Consumer is the name that a drain's claims and dead letters are kept under.
const Consumer = "forwarder-drain"

// Config says how the forwarder was set up. Only Key is required.
type Config struct {
	// Key returns the key of an old message, or "" for none. The old table holds no
	// keys, so give the function that the forwarder's publisher had, such as that
	// of watermill-kafka's partitioning marshaler.
	Key func(topic string, msg *message.Message) (string, error)
	// ForwarderTopic is that of forwarder.Config; "forwarder_topic" if empty.
	ForwarderTopic string
	// Marshaler is that of forwarder.Config; JSON if nil.
	Marshaler forwarder.Marshaler
	// Subscriber is the config of the forwarder's subscriber, whose ConsumerGroup
	// names the stored offset. The adapters are watermill-sql's defaults for
	// PostgreSQL if nil, and PollInterval is 100 ms if zero.
	Subscriber wmsql.SubscriberConfig
	// Schema is the outbox's PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Drain moves the messages of a forwarder's table into the outbox. Any number may
// run on one table.
type Drain struct {
	cfg  Config
	pool *pgxpool.Pool
	once *middleware.Once
}

// New returns a drain. The pool reaches both the old table and the outbox. It needs
// a connection for each drain that runs on it, and one more.
func New(pool *pgxpool.Pool, cfg Config) (*Drain, error) {
	switch {
	case pool == nil:
		return nil, errors.New("drain: the pool is nil")
	case pool.Config().MaxConns < 2:
		return nil, errors.New("drain: the pool needs two connections or more, since one holds the forwarder's offset while another writes")
	case cfg.Key == nil:
		return nil, errors.New(`drain: Key is required, since the old table holds no keys; return "" from it for messages that had none`)
	}
	cfg.ForwarderTopic = cmp.Or(cfg.ForwarderTopic, "forwarder_topic")
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.Subscriber.PollInterval = cmp.Or(cfg.Subscriber.PollInterval, 100*time.Millisecond)
	if cfg.Marshaler == nil {
		cfg.Marshaler = forwarder.DefaultMarshaler{}
	}
	if cfg.Subscriber.SchemaAdapter == nil {
		cfg.Subscriber.SchemaAdapter = wmsql.DefaultPostgreSQLSchema{}
	}
	if cfg.Subscriber.OffsetsAdapter == nil {
		cfg.Subscriber.OffsetsAdapter = wmsql.DefaultPostgreSQLOffsetsAdapter{}
	}
	cfg.Subscriber.OffsetsAdapter = ackOnlyMoved{cfg.Subscriber.OffsetsAdapter}
	once, err := middleware.New(pool, middleware.Config{Consumer: Consumer, Schema: cfg.Schema, Logger: cfg.Logger})
	if err != nil {
		return nil, fmt.Errorf("drain: %w", err)
	}
	return &Drain{cfg, pool, once}, nil
}

// Run drains until ctx ends, and then returns nil. It returns an error if it cannot
// start, as when the forwarder's offset is not found, and waits out later outages.
func (d *Drain) Run(ctx context.Context) error {
	if err := d.run(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("drain: forwarder topic %q: %w", d.cfg.ForwarderTopic, err)
	}
	return nil
}

func (d *Drain) run(ctx context.Context) error {
	if err := d.checkOldTables(ctx); err != nil {
		return err
	}
	log := watermill.NewSlogLogger(d.cfg.Logger)
	old, err := wmsql.NewSubscriber(wmsql.BeginnerFromPgx(writablePool{d.pool}), d.cfg.Subscriber, log)
	if err != nil {
		return err
	}
	sub := d.once.Subscriber(old)
	defer sub.Close()
	rows, err := sub.Subscribe(ctx, d.cfg.ForwarderTopic)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, log)
	if err != nil {
		return err
	}

	// The offset moves after the row's claim and its event have committed together,
	// so a crash in between neither loses the row nor moves it twice.
	move := d.once.Handle(d.move)
	router.AddConsumerHandler("drain", d.cfg.ForwarderTopic, subscribed{sub, rows}, func(row *message.Message) error {
		if event, err := d.unwrap(row); err == nil && event.Key != "" {
			// A dead letter is to hold back what the relay would: its topic's key.
			row.Metadata = message.Metadata{millrace.MetaKey: event.Topic + " " + event.Key}
		}
		return move(row)
	})
	return router.Run(ctx)
}

// subscribed is a subscription made before the router runs: a router that fails to
// subscribe leaves goroutines behind, and cannot be closed.
type subscribed struct {
	message.Subscriber
	rows <-chan *message.Message
}

func (s subscribed) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	return s.rows, nil
}

func (d *Drain) move(ctx context.Context, tx pgx.Tx, row *message.Message) error {
	event, err := d.unwrap(row)
	if err != nil {
		return inbox.Permanent(err)
	}
	// The row did not cause the event, so it adds no correlation or causation id.
	err = outbox.Writer{Schema: d.cfg.Schema}.Add(cause.With(ctx, cause.Cause{}), tx, event)
	if errors.Is(err, outbox.ErrInvalidEvent) {
		return inbox.Permanent(err)
	}
	return err
}
