package dedup_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/testenv"
)

func ExampleFromJSON() {
	id := dedup.FromJSON("meta", "id")
	fmt.Println(id(message.NewMessage("", []byte(`{"meta": {"id": 42}}`))))
	fmt.Println(id(message.NewMessage("", []byte(`{"meta": {}}`))))
	// Output:
	// 42 <nil>
	//  the message has no event id: the payload is not JSON with a string or a number at "meta.id"
}

func ExampleClaims() {
	pool, drop := testenv.ExampleDB(`CREATE TABLE payouts (cents int)`)
	defer drop()
	claims, err := dedup.New(pool, dedup.Config{Consumer: "payouts"})
	if err != nil {
		log.Fatal(err)
	}

	ctx, happened := context.Background(), time.Now()
	for range 2 {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			fresh, err := claims.Claim(ctx, tx, "payout-7", happened)
			if fmt.Println("new:", fresh); !fresh {
				return err
			}
			_, err = tx.Exec(ctx, "INSERT INTO payouts VALUES (950)")
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// new: true
	// new: false
}
