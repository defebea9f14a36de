package millracetest

import (
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
)

// DeadLetters returns the first 1,000 dead letters of all consumers, oldest first. By
// default a message is tried for 20 minutes before it is one, so give the consumer
// under test an [inbox.Policy] with few attempts.
func (e *Env) DeadLetters() []inbox.DeadLetter {
	e.t.Helper()
	letters, err := e.inbox().List(e.t.Context(), inbox.Filter{}, inbox.Page{Limit: 1000})
	require.NoError(e.t, err)
	return letters
}

// RetryDeadLetters gives every dead letter a new set of attempts, as an operator would.
// It ends the test if there is none.
func (e *Env) RetryDeadLetters() {
	e.t.Helper()
	retried, err := e.inbox().Retry(e.t.Context(), inbox.Filter{All: true})
	require.NoError(e.t, err)
	if retried == 0 {
		e.t.Fatalf("millracetest: there is no dead letter to retry; WaitFor one first")
	}
}

func (e *Env) inbox() *inbox.Store {
	e.t.Helper()
	store, err := inbox.NewStore(e.Pool, "")
	require.NoError(e.t, err)
	return store
}
