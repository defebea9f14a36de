package choreography_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/examples/checkout/choreography"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEachOrderTakesItsOwnPath(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	db.Exec(t, `CREATE TABLE {schema}.paths AS SELECT unnest('{good,no reserve,no charge}'::text[]) AS id, '' AS path`)
	work := func(name string) choreography.Work {
		return func(ctx context.Context, tx pgx.Tx, id string) (bool, error) {
			tag, err := tx.Exec(ctx, db.SQL(`UPDATE {schema}.paths SET path = path || ' ' || $2 WHERE id = $1 AND id <> 'no ' || $2`), id, name)
			return tag.RowsAffected() == 1, err
		}
	}
	shop := choreography.Shop{
		Reserve: work("reserve"), Charge: work("charge"), Confirm: work("confirm"), Release: work("release"), Cancel: work("cancel"),
		Events: outbox.Writer{Schema: db.Schema},
	}
	broker, router := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil), message.NewDefaultRouter(nil)
	once, err := middleware.New(db.Pool, middleware.Config{Consumer: "shop", Schema: db.Schema, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	relay, err := outbox.NewRelay(db.Pool, broker, outbox.RelayConfig{Schema: db.Schema, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	shop.Register(router, once, broker)

	var running errgroup.Group
	running.Go(func() error { return router.Run(t.Context()) })
	running.Go(func() error { return relay.Run(t.Context()) })
	t.Cleanup(func() { require.NoError(t, running.Wait()) })

	db.Exec(t, `SELECT {schema}.enqueue(topic => 'order.placed', key => id, payload => '{}') FROM {schema}.paths`)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var paths map[string]string
		require.NoError(c, db.Pool.QueryRow(t.Context(), db.SQL(`SELECT json_object_agg(id, trim(path)) FROM {schema}.paths`)).Scan(&paths))
		require.Equal(c, map[string]string{"good": "reserve charge confirm", "no reserve": "cancel", "no charge": "reserve release cancel"}, paths)
	}, time.Minute, 10*time.Millisecond)
}
