package notifications

import (
	"encoding/json"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

func TestCustomerIsToldOnce(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, Tables)
	ended, err := json.Marshal(contract.OrderEnded{OrderID: outbox.NewID(), Customer: "ann", Status: contract.Confirmed})
	require.NoError(t, err)

	millracetest.CheckHandler(env, notify, message.NewMessage("1", ended))

	require.Equal(t, 1, env.Int(`SELECT count(*) FROM notifications WHERE customer = 'ann' AND message = 'Your order is confirmed'`))
}
