package choreography_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/examples/checkout/choreography"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/millracetest"
)

func TestEachOrderTakesItsOwnPath(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, `CREATE TABLE paths AS SELECT unnest('{good,no reserve,no charge}'::text[]) AS id, '' AS path`)
	work := func(name string) choreography.Work {
		return func(ctx context.Context, tx pgx.Tx, id string) (bool, error) {
			tag, err := tx.Exec(ctx, `UPDATE paths SET path = path || ' ' || $2 WHERE id = $1 AND id <> 'no ' || $2`, id, name)
			return tag.RowsAffected() == 1, err
		}
	}
	shop := choreography.Shop{
		Reserve: work("reserve"), Charge: work("charge"), Confirm: work("confirm"), Release: work("release"), Cancel: work("cancel"),
	}
	once, err := middleware.New(env.Pool, middleware.Config{Consumer: "shop", Logger: env.Logger})
	require.NoError(t, err)
	router := message.NewDefaultRouter(nil)
	env.CreateTopics("order.placed", "stock.reserved", "card.charged", "card.declined", "order.failed")
	shop.Register(router, once, env.Subscriber("shop"))
	env.Run(router.Run)
	env.StartRelay()

	env.Exec(`SELECT millrace.enqueue(topic => 'order.placed', key => id, payload => '{}') FROM paths`)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var paths map[string]string
		require.NoError(c, env.Pool.QueryRow(t.Context(), `SELECT json_object_agg(id, trim(path)) FROM paths`).Scan(&paths))
		require.Equal(c, map[string]string{"good": "reserve charge confirm", "no reserve": "cancel", "no charge": "reserve release cancel"}, paths)
	}, time.Minute, 10*time.Millisecond)
}
