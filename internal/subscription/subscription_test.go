package subscription_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/subscription"
)

func idle(ctx context.Context) (subscription.Run, error) {
	return func(chan<- *message.Message) { <-ctx.Done() }, nil
}

func TestCloseEndsEverySubscriptionAndRefusesNewOnes(t *testing.T) {
	var set subscription.Set
	first, err := set.Start(t.Context(), idle)
	require.NoError(t, err)
	second, err := set.Start(t.Context(), idle)
	require.NoError(t, err)

	set.Close()
	set.Close()
	for _, messages := range []<-chan *message.Message{first, second} {
		select {
		case <-messages:
		default:
			t.Fatal("Close returned before a channel was closed")
		}
	}
	_, err = set.Start(t.Context(), idle)
	require.ErrorIs(t, err, subscription.ErrClosed)
}

func TestATopicIsTakenOnlyWhileItsSubscriptionLasts(t *testing.T) {
	var set subscription.Set
	defer set.Close()
	refusal := errors.New("cannot open")
	_, err := set.StartExclusive(t.Context(), "orders", func(context.Context) (subscription.Run, error) { return nil, refusal })
	require.ErrorIs(t, err, refusal)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = set.StartExclusive(ctx, "orders", idle)
	require.NoError(t, err)
	_, err = set.StartExclusive(t.Context(), "orders", idle)
	require.ErrorIs(t, err, subscription.ErrTaken)
	_, err = set.StartExclusive(t.Context(), "payments", idle)
	require.NoError(t, err)

	cancel()
	_, err = set.StartExclusive(t.Context(), "orders", idle)
	require.NoError(t, err)
}
