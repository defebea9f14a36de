package admin_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func find(t *testing.T, s *scene.Scene, q admin.Query) (trail admin.Trail, standing []string) {
	t.Helper()
	trail, err := s.Admin.Find(t.Context(), q)
	require.NoError(t, err)
	for _, e := range trail.Events {
		standing = append(standing, e.EventID+" "+string(e.State))
	}
	for _, m := range trail.Stored {
		standing = append(standing, m.EventID+" "+m.State())
	}
	for _, h := range trail.Handled {
		standing = append(standing, h.EventID+" handled by "+h.Consumer)
	}
	for _, d := range trail.Discarded {
		standing = append(standing, d.EventID+" discarded by "+d.By)
	}
	for _, info := range trail.Sagas {
		standing = append(standing, info.Name+" "+string(info.Status))
	}
	return trail, standing
}

func TestFindFollowsAKeyThroughEveryPart(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Add(outbox.Event{ID: "e1", Topic: scene.Orders, Key: "k"}, outbox.Event{ID: "soon", Topic: scene.Orders, Key: "k", Delay: time.Hour},
		outbox.Event{ID: "other", Topic: scene.Orders, Key: "kk"})
	_, standing := find(t, s, admin.Query{Text: "e1"})
	require.Equal(t, []string{"e1 pending"}, standing)

	s.Park("k", "e2")
	s.Deliver("k", "bad", "e1", "foreign")
	trail, standing := find(t, s, admin.Query{Text: " k\r\n"})
	require.Equal(t, []string{"soon delayed", "e2 parked", "e1 sent", "e1 dead letter", "foreign waiting"}, standing)
	require.Contains(t, display.Reach(trail.Reach), "to the start")

	s.Stick("order-1")
	_, standing = find(t, s, admin.Query{Text: "order-1"})
	require.Contains(t, standing, "checkout stuck")

	s.Mend()
	changes(t, 1)(s.Admin.DeadLetters.Retry(t.Context(), inbox.Filter{All: true}))
	s.Await(0, `SELECT count(*) FROM {schema}.inbox`)
	_, standing = find(t, s, admin.Query{Text: "e1"})
	require.Equal(t, []string{"e1 sent", "e1 handled by billing"}, standing)

	trail, _ = find(t, s, admin.Query{Text: "\x00\xff'%"})
	require.True(t, trail.Empty())
}

func TestFindIsBoundedAndSaysHowFarItLooked(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	fillLog(t, s, 130_000)
	s.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 130000`)

	trail, standing := find(t, s, admin.Query{Text: "k7"})
	require.Empty(t, standing)
	require.Contains(t, display.Reach(trail.Reach), "Read 100,000 events of the log, back to")
	for _, further := range []admin.Query{{Text: "k7", Before: trail.Reach.Next}, {Text: "k7", Depth: math.MaxInt64}} {
		trail, standing = find(t, s, further)
		require.Equal(t, []string{"e7 sent"}, standing)
		require.Zero(t, trail.Reach.Next)
	}

	// These two are out of reach, but their times are known.
	s.Exec(t, `INSERT INTO {schema}.processed_events (consumer, event_id, event_time) SELECT 'audit', id, created_at FROM {schema}.outbox WHERE seq = 29000`)
	_, standing = find(t, s, admin.Query{Text: "e29000"})
	require.Equal(t, []string{"e29000 sent", "e29000 handled by audit"}, standing)
	var id string
	require.NoError(t, s.Pool.QueryRow(t.Context(), s.SQL(`UPDATE {schema}.outbox
		SET id = (lpad(to_hex((extract(epoch FROM created_at) * 1000)::bigint), 12, '0') || '7abc8000000000000000')::uuid
		WHERE seq = 25000 RETURNING id`)).Scan(&id))
	_, standing = find(t, s, admin.Query{Text: strings.ToUpper(id)})
	require.Equal(t, []string{id + " sent"}, standing)

	// A key with many events comes a page at a time.
	s.Exec(t, `UPDATE {schema}.outbox SET key = 'busy' WHERE seq > 129940`)
	trail, standing = find(t, s, admin.Query{Text: "busy"})
	require.Len(t, standing, 50)
	require.Contains(t, display.Reach(trail.Reach), "There may be older matches")
	_, standing = find(t, s, admin.Query{Text: "busy", Before: trail.Reach.Next})
	require.Len(t, standing, 10)
}

func TestFindFollowsASagasCommandsIntoAnotherSchema(t *testing.T) {
	t.Parallel()
	shop, bank := scene.New(t), scene.New(t)
	const id = "6f9619ff-8b86-4011-b42d-00c04fc964ff"
	pay := saga.Definition[int]{Name: "pay", Version: 1, Steps: []saga.Step[int]{{
		Name: "charge", Timeout: time.Hour,
		Do: saga.Send(saga.Command[int, int]{Topic: scene.Orders, Name: "charge.v1"}, func(n int) int { return n }),
	}}}
	sagas, err := saga.NewOrchestrator(shop.Pool, saga.OrchestratorConfig{Consumer: "shop", ReplyTopic: "answers", Schema: shop.Schema}, pay)
	require.NoError(t, err)
	require.NoError(t, pgx.BeginFunc(t.Context(), shop.Pool, func(tx pgx.Tx) error {
		_, err := pay.Start(t.Context(), sagas, tx, id, 1)
		return err
	}))
	shop.Add(outbox.Event{Topic: scene.Orders, Key: id + "/another"})

	trail, _ := find(t, shop, admin.Query{Text: strings.ToUpper(id) + " "})
	require.Len(t, trail.Sagas, 1)
	require.Len(t, trail.Events, 1)
	command := trail.Events[0]
	require.Equal(t, "charge.v1", command.Type)

	bank.Deliver(command.Key, "declined", command.EventID)
	trails, err := admin.FindAcross(t.Context(), admin.Query{Text: id}, shop.Admin, bank.Admin)
	require.NoError(t, err)
	require.Len(t, trails[1].Stored, 1)
	bank.Mend()
	changes(t, 1)(bank.Admin.DeadLetters.Retry(t.Context(), inbox.Filter{All: true}))
	bank.Await(0, `SELECT count(*) FROM {schema}.inbox`)
	trails, err = admin.FindAcross(t.Context(), admin.Query{Text: id}, shop.Admin, bank.Admin)
	require.NoError(t, err)
	require.Len(t, trails[1].Handled, 1)
}

func TestFindTellsADiscardFromASuccess(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("k", "p1")
	s.Deliver("k", "bad", "m1")
	s.Exec(t, `INSERT INTO {schema}.discards VALUES (now(), now() - interval '2 days', 'bob', '', '', 'orders', 'expired', 'k', '')`)
	parked, err := s.Admin.Outbox.SelectParked(t.Context(), outbox.ParkedFilter{All: true})
	require.NoError(t, err)
	parked.By = "ann"
	changes(t, 1)(parked.Discard(t.Context()))
	changes(t, 1)(s.Admin.DeadLetters.Discard(t.Context(), inbox.Filter{All: true}))

	trail, standing := find(t, s, admin.Query{Text: "m1"})
	require.Len(t, standing, 1)
	require.Contains(t, standing[0], "m1 discarded by database user ")
	require.Contains(t, trail.Discarded[0].Error, "cannot charge bad")
	_, ofKey := find(t, s, admin.Query{Text: "k"})
	require.Equal(t, []string{standing[0], "p1 discarded by ann"}, ofKey)
}

func TestABacklogIsAWarningLongBeforeItIsAProblem(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Add(outbox.Event{Topic: scene.Orders})
	s.Exec(t, `UPDATE {schema}.outbox SET created_at = now() - interval '90 seconds'`)
	status, err := s.Admin.Status(t.Context())
	require.NoError(t, err)
	require.Contains(t, checks(status.Trouble()), "backlog warning")
}
