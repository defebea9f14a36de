package inventory

import (
	"encoding/json"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/millracetest"
)

func TestEachConfirmedOrderIsSoldOnce(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, Tables, `INSERT INTO stock VALUES ('tea', 9, 0, 9), ('milk', 9, 0, 9)`)
	confirmed := func(id string, lines ...contract.Line) *message.Message {
		payload, err := json.Marshal(contract.OrderEnded{OrderID: id, Status: contract.Confirmed, Lines: lines})
		require.NoError(t, err)
		return message.NewMessage(id, payload)
	}
	tea, milk := contract.Line{Product: "tea", Quantity: 2}, contract.Line{Product: "milk", Quantity: 2}

	millracetest.CheckHandler(env, sell, confirmed("1", tea, milk), confirmed("2", milk, tea))

	require.Equal(t, 2, env.Int(`SELECT count(*) FROM stock WHERE sold = 4 AND reserved = 5`))
}
