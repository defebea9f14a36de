package service_test

import (
	"context"
	"log"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
)

type Order struct{ Item string }

func (o Order) item() string { return o.Item }

var (
	Reserve = saga.Command[string, saga.None]{Name: "reserve.v1", Topic: "inventory"}
	Release = saga.Command[string, saga.None]{Name: "release.v1", Topic: "inventory"}

	Checkout = saga.Definition[Order]{Name: "checkout", Version: 1, Steps: []saga.Step[Order]{
		{Name: "reserve", Do: saga.Send(Reserve, Order.item), Undo: saga.Send(Release, Order.item)},
	}}
)

func ExampleOf_Orchestrator() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "orders", Topics: []kafka.Topic{{Name: "orders.replies"}}})
	if err != nil {
		log.Fatal(err)
	}
	sagas, err := svc.Orchestrator(saga.OrchestratorConfig{ReplyTopic: "orders.replies"}, Checkout)
	if err != nil {
		log.Fatal(err)
	}
	place := func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		w.WriteHeader(http.StatusAccepted)
		_, err := Checkout.Start(r.Context(), sagas, tx, r.PathValue("id"), Order{Item: r.FormValue("item")})
		return err
	}
	svc.Route("POST /orders/{id}", svc.Idempotent(httpkey.Config{Caller: account}, place))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleOf_Participant() {
	reserve := func(ctx context.Context, tx pgx.Tx, item string) error {
		tag, err := tx.Exec(ctx, `UPDATE stock SET free = free - 1 WHERE product = $1 AND free > 0`, item)
		if err == nil && tag.RowsAffected() == 0 {
			return saga.Reject("out of stock")
		}
		return err
	}
	release := func(ctx context.Context, tx pgx.Tx, item string, action saga.PastAction) error {
		if !action.Committed {
			return nil
		}
		_, err := tx.Exec(ctx, `UPDATE stock SET free = free + 1 WHERE product = $1`, item)
		return err
	}

	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "inventory", Topics: []kafka.Topic{{Name: "inventory"}}})
	if err != nil {
		log.Fatal(err)
	}
	svc.Participant(saga.ParticipantConfig{}, saga.Handle(Reserve, reserve), saga.HandleUndo(Release, release))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
