package main

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
)

var stockSagas = sagaKit{
	name: "hand-written",
	settings: []string{"Hand-written sagas: Watermill's router and watermill-kafka. Each message is BEGIN, a claim by INSERT ON CONFLICT, " +
		"one UPDATE, the next message for the service's tuned forwarder, and COMMIT. They have no timeouts, undo or history.", quickOutbox.settings},
	sender:    quickOutbox,
	completed: `SELECT count(*) FROM checkouts WHERE step = ` + strconv.Itoa(sagaSteps),

	orchestrate: func(ctx context.Context, s *service, topics []string) (sagaStarter, error) {
		if err := s.exec(ctx, `CREATE TABLE checkouts (id text PRIMARY KEY, step int NOT NULL DEFAULT 0, data bytea NOT NULL)`); err != nil {
			return nil, err
		}
		begin := func(ctx context.Context, tx pgx.Tx, id string, o order) error {
			data, err := json.Marshal(o)
			if err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, `INSERT INTO checkouts (id, data) VALUES ($1, $2)`, id, data); err != nil {
				return err
			}
			return s.sendStock(ctx, tx, topics[0], id, "0", data)
		}
		return s.inTransaction(begin), s.serveStock(ctx, func(ctx context.Context, tx pgx.Tx, id, done string, _ []byte) error {
			var step int
			var data []byte
			err := tx.QueryRow(ctx, `UPDATE checkouts SET step = step + 1 WHERE id = $1 AND step = $2 RETURNING step, data`, id, done).Scan(&step, &data)
			if err != nil {
				return err
			}
			if step < len(topics) {
				return s.sendStock(ctx, tx, topics[step], id, strconv.Itoa(step), data)
			}
			return s.workOn(ctx, tx, data)
		})
	},

	participate: func(ctx context.Context, s *service, replyTopic string) error {
		return s.serveStock(ctx, func(ctx context.Context, tx pgx.Tx, id, step string, command []byte) error {
			if err := s.workOn(ctx, tx, command); err != nil {
				return err
			}
			return s.sendStock(ctx, tx, replyTopic, id, step, []byte("ok"))
		})
	},
}

func (s *service) workOn(ctx context.Context, tx pgx.Tx, data []byte) error {
	var o order
	if err := json.Unmarshal(data, &o); err != nil {
		return err
	}
	return s.work(ctx, tx, o)
}

func (s *service) sendStock(ctx context.Context, tx pgx.Tx, topic, id, step string, payload []byte) error {
	return quickOutbox.add(ctx, s.trial, tx, event{
		id: watermill.NewUUID(), topic: topic, key: id, payload: payload, headers: map[string]string{"saga": id, "step": step},
	})
}

func (s *service) serveStock(ctx context.Context, handle func(ctx context.Context, tx pgx.Tx, id, step string, payload []byte) error) error {
	return s.serve(ctx, func(router *message.Router) error {
		return routeStock(ctx, s.trial, router, s.books, func(msg *message.Message) error {
			ctx := msg.Context()
			return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
				if claimed, err := tx.Exec(ctx, stockClaim, consumerName, msg.UUID); err != nil || claimed.RowsAffected() == 0 {
					return err
				}
				return handle(ctx, tx, msg.Metadata["saga"], msg.Metadata["step"], msg.Payload)
			})
		})
	})
}
