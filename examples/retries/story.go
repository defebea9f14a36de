package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/kafka"
)

type story struct {
	*sandbox.Sandbox
	out io.Writer
}

func (s story) tell(ctx context.Context) error {
	letters, err := inbox.NewStore(s.Pool, s.Schema)
	if err != nil {
		return err
	}
	fmt.Fprintln(s.out, "Sending deposits 1 to 5 to each account. Bob's is frozen.")
	if err := s.send(); err != nil {
		return err
	}

	var dead []inbox.DeadLetter
	err = await(ctx, "a dead letter with four deposits behind it", func() (bool, error) {
		dead, err = letters.List(ctx, inbox.Filter{Key: "bob"}, inbox.Page{})
		return len(dead) == 1 && dead[0].Waiting == 4, err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\nDead letter %s: %q after %d attempts, with %d waiting behind it.\n",
		dead[0].EventID, dead[0].Error, dead[0].Attempts, dead[0].Waiting)
	if err := s.expect(ctx, 10, "alice [12345]  bob []  carol [12345]"); err != nil {
		return err
	}

	fmt.Fprintln(s.out, "\nUnfreezing the account and retrying the dead letter.")
	if _, err := s.Pool.Exec(ctx, `UPDATE accounts SET frozen = false`); err != nil {
		return err
	}
	if _, err := letters.Retry(ctx, inbox.Filter{Key: "bob"}); err != nil {
		return err
	}
	if err := s.expect(ctx, 15, "alice [12345]  bob [12345]  carol [12345]"); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "\nOK: only Bob waited, and each deposit took effect once, in order.")
	return nil
}

func (s story) send() error {
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: s.Brokers})
	if err != nil {
		return err
	}
	defer pub.Close()
	var deposits []*message.Message
	for n := 1; n <= 5; n++ {
		for _, name := range []string{"bob", "alice", "carol"} {
			msg := message.NewMessage(fmt.Sprint(name, "-", n), []byte(strconv.Itoa(n)))
			msg.Metadata.Set(millrace.MetaKey, name)
			deposits = append(deposits, msg)
		}
	}
	return pub.Publish(s.Name("deposits"), deposits...)
}

// expect waits until so many deposits have been made, and checks which they are.
func (s story) expect(ctx context.Context, deposits int, want string) error {
	var got string
	err := await(ctx, want, func() (enough bool, err error) {
		err = s.Pool.QueryRow(ctx, `SELECT sum(length(deposits)) >= $1, string_agg(format('%s [%s]', name, deposits), '  ' ORDER BY name)
			FROM accounts`, deposits).Scan(&enough, &got)
		return enough, err
	})
	fmt.Fprintln(s.out, "Deposits made:", got)
	if err == nil && got != want {
		err = fmt.Errorf("the deposits should be %s", want)
	}
	return err
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	for pause.For(ctx, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("stopped waiting for %s: %w", what, context.Cause(ctx))
}
