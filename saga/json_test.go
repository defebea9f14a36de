package saga_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/saga"
)

// encoding/json takes all of these. PostgreSQL's jsonb takes neither NUL nor half a
// surrogate pair, and its json takes no bytes that are not UTF-8.
func TestOddJSONIsKeptAsItIsOrSticksItsSaga(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	keep := func(data *json.RawMessage, result json.RawMessage) { *data = result }
	trip, next := saga.Definition[json.RawMessage]{Name: "trip", Version: 1, Steps: []saga.Step[json.RawMessage]{{
		Name: "a", Do: saga.Call(saga.Command[int, json.RawMessage]{Name: "a", Topic: "bookings"}, func(json.RawMessage) int { return 0 }, keep),
	}}}, s.tap()
	s.orchestrate(trip)
	run := func(id, result string) {
		require.NoError(t, pgx.BeginFunc(t.Context(), s.home.Pool, func(tx pgx.Tx) error {
			_, err := trip.Start(t.Context(), s.orders, tx, id, nil)
			return err
		}))
		s.answer(next("a"), "ok", result)
	}
	for id, result := range map[string]string{
		"nul": `"\u0000"`, "surrogate": `"\ud800"`, "huge": `1e999999`, "deep": strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000),
	} {
		run(id, result)
		require.Equal(t, result, string(s.await(id, saga.Completed).Data))
	}
	run("latin-1", "\"caf\xe9\"")
	require.Contains(t, s.await("latin-1", saga.Stuck).Problem, "UTF-8")
}

func TestALargeIntegerInAnUntypedFieldKeepsItsValue(t *testing.T) {
	t.Parallel()
	type data = map[string]any
	const id = 1<<60 + 1
	credit := saga.Command[data, data]{Name: "credit", Topic: "bank"}
	call := saga.Call(credit, func(d data) data { return d }, func(d *data, result data) { (*d)["entry"] = result["entry"] })
	s := saga.NewScenario(t, saga.Definition[data]{Name: "pay", Version: 1, Steps: []saga.Step[data]{{Name: "credit", Do: call}}},
		data{"account": int64(id), "cents": 5})

	require.Equal(t, data{"account": json.Number("1152921504606846977"), "cents": 5.0}, saga.Request(s, credit))
	saga.Reply(s, credit, data{"entry": int64(id + 2)}).Is(saga.Completed)
	require.Equal(t, `{"account":1152921504606846977,"cents":5,"entry":1152921504606846979}`, string(s.Info().Data)) //nolint:testifylint // JSONEq rounds
}

func TestAReplyMayStartWithAByteOrderMark(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a", "b", "c"), s.tap()
	s.orchestrate(trip)
	s.start(trip, "1")
	s.answer(next("a"), "ok", "\uFEFF\"a\"\r\n")
	s.answer(next("b"), "ok", "\uFEFF")
	s.answer(next("c"), "rejected", "\uFEFFfull")
	info := s.await("1", saga.Compensating)
	require.JSONEq(t, `"1 a "`, string(info.Data))
	require.Equal(t, "full", info.Reason)
}
