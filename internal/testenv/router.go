package testenv

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// RunRouter runs a router until the test ends or the returned function is called.
func RunRouter(t testing.TB, setUp func(*message.Router)) (stop func()) {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	setUp(router)
	done := make(chan error, 1)
	go func() { done <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-done:
		require.FailNow(t, "the router did not start", err)
	}
	stop = sync.OnceFunc(func() { assert.NoError(t, errors.Join(router.Close(), <-done)) })
	t.Cleanup(stop)
	return stop
}
