package interop_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func goChannel(t *testing.T, _ testenv.Database) (message.Publisher, message.Subscriber) {
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	t.Cleanup(func() { channel.Close() })
	return channel, channel
}

func watermillSQL(t *testing.T, db testenv.Database) (message.Publisher, message.Subscriber) {
	table := func(prefix string) func(string) string {
		return func(topic string) string { return db.SQL("{schema}." + prefix + topic) }
	}
	schema := wmsql.DefaultPostgreSQLSchema{
		GeneratePayloadType: func(string) string { return "BYTEA" },
	}
	schema.GenerateMessagesTableName = table("messages_")
	publisher, err := wmsql.NewPublisher(wmsql.BeginnerFromPgx(db.Pool), wmsql.PublisherConfig{SchemaAdapter: schema}, nil)
	require.NoError(t, err)
	subscriber, err := wmsql.NewSubscriber(wmsql.BeginnerFromPgx(db.Pool), wmsql.SubscriberConfig{
		SchemaAdapter: schema, PollInterval: 10 * time.Millisecond,
		OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{GenerateMessagesOffsetsTableName: table("offsets_")},
	}, nil)
	require.NoError(t, err)
	require.NoError(t, subscriber.SubscribeInitialize("orders"))
	return publisher, subscriber
}

func succeed(context.Context, *message.Message) error { return nil }

func TestOtherPubSubsGiveOneEffectInOrder(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, testenv.Database) (message.Publisher, message.Subscriber){
		"GoChannel": goChannel, "watermill-sql": watermillSQL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testenv.DB(t)
			publisher, subscriber := open(t, db)
			consume(t, db, subscriber, "orders", middleware.Config{Consumer: "billing"}, func(ctx context.Context, msg *message.Message) error {
				if msg.UUID == "7" && middleware.Attempt(ctx) == 1 {
					return errors.New("not yet")
				}
				return nil
			})
			want := map[string][]string{}
			var events []outbox.Event
			for n := range 100 {
				id, key := fmt.Sprint(n), fmt.Sprint("key ", n%5)
				want[key] = append(want[key], id)
				event := outbox.Event{ID: id, Topic: "orders", Key: key, Payload: []byte(id)}
				events = append(events, event, event) // the second is what a relay's failover would repeat
			}
			add(t, db, events...)
			relay(t, db, publisher, "")
			await(t, db, allSent)
			require.Equal(t, want, effects(t, db, 100))
		})
	}
}

// The manual warns of this.
func TestOnlyWatermillSQLKeepsAnEventForASubscriberThatIsAway(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		open func(*testing.T, testenv.Database) (message.Publisher, message.Subscriber)
		want []string
	}{{watermillSQL, []string{"early", "late"}}, {goChannel, []string{"late"}}} {
		db := testenv.DB(t)
		publisher, subscriber := c.open(t, db)
		relay(t, db, publisher, "")
		add(t, db, outbox.Event{Topic: "orders", Key: "k", Payload: []byte("early")})
		await(t, db, allSent)
		consume(t, db, subscriber, "orders", middleware.Config{Consumer: "billing"}, succeed)
		add(t, db, outbox.Event{Topic: "orders", Key: "k", Payload: []byte("late")})
		require.Equal(t, c.want, effects(t, db, len(c.want))["k"])
	}
}

func TestWatermillSQLParksAnEventThatItsTableCannotHold(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	publisher, subscriber := watermillSQL(t, db)
	consume(t, db, subscriber, "orders", middleware.Config{Consumer: "billing"}, succeed)
	add(t, db, outbox.Event{ID: outbox.NewID() + "-too-long", Topic: "orders", Key: "a"})
	relay(t, db, publisher, "")
	require.Eventually(t, func() bool {
		add(t, db, outbox.Event{Topic: "orders", Key: "b", Payload: []byte("healthy")})
		return db.Int(t, `SELECT count(*) FROM {schema}.outbox_parked WHERE error LIKE '%too long%'`) == 1
	}, patience, 20*time.Millisecond)
	require.NotEmpty(t, effects(t, db, 1)["b"])
}
