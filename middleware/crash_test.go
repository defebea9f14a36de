package middleware_test

import (
	"context"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

const (
	victimURL    = "MILLRACE_TEST_VICTIM_URL"
	victimSchema = "MILLRACE_TEST_VICTIM_SCHEMA"
	killed       = 42
)

// runVictim is a consumer that dies on the message "killer". As a broker would, it
// starts from the same messages each time. It exits with 0 once it has got past them.
// The message "slow" is still running at the first deaths, and must not be blamed for them.
func runVictim(url, schema string) {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory", Schema: schema})
	if err != nil {
		log.Fatal(err)
	}
	r := &rig{Database: testenv.Database{Schema: schema}, source: make(source)}
	slowUnderWay := make(chan struct{})
	signalSlow := sync.OnceFunc(func() { close(slowUnderWay) })
	router := message.NewDefaultRouter(watermill.NopLogger{})
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(r.source), once.Handle(func(ctx context.Context, tx pgx.Tx, m *message.Message) error {
		switch m.UUID {
		case "killer":
			os.Exit(killed)
		case "slow":
			signalSlow()
			time.Sleep(2 * time.Second)
		}
		return r.effect(ctx, tx, m)
	}))
	go func() { log.Fatal(router.Run(ctx)) }()
	r.source.deliver(msg("k", "first"))
	go func() {
		r.source.deliver(msg("slow", "slow"))
		signalSlow()
	}()
	<-slowUnderWay
	for _, m := range []*message.Message{msg("k", "killer"), msg("k", "behind"), msg("other", "other")} {
		r.source.deliver(m)
	}
	for range time.Tick(10 * time.Millisecond) {
		var atRest bool
		if pool.QueryRow(ctx, r.SQL("SELECT "+inboxAtRest)).Scan(&atRest) == nil && atRest {
			os.Exit(0)
		}
	}
}

func TestAMessageThatKillsTheProcessEndsAsADeadLetter(t *testing.T) {
	r := pgxRig(t)
	for deaths := 0; ; deaths++ {
		require.Less(t, deaths, 6, "the process is in a crash loop")
		victim := exec.CommandContext(t.Context(), os.Args[0])
		victim.Env = append(os.Environ(), victimURL+"="+r.URL, victimSchema+"="+r.Schema, "GORACE=atexit_sleep_ms=0")
		victim.Stderr = t.Output()
		if victim.Run() == nil {
			break
		}
		require.Equal(t, killed, victim.ProcessState.ExitCode())
		// Once its connections have gone, let its holds lapse.
		r.Exec(t, `UPDATE {schema}.inbox_lanes SET held_until = now() WHERE holder IS NOT NULL`)
	}
	letter := r.deadLetter()
	require.Contains(t, letter.Error, "the process died")
	require.Equal(t, "payload of killer", string(letter.Message.Payload))
	require.Equal(t, 1, letter.Waiting)
	require.ElementsMatch(t, []string{"first", "other", "slow"}, r.effects())
}

func TestHungMessagesThatAProcessDiedWithHoldBackNoOthersThatItHad(t *testing.T) {
	r := pgxRig(t)
	released := make(chan struct{})
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if strings.HasPrefix(m.UUID, "hung") {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return r.effect(ctx, tx, m)
	})
	ids := []string{"hung-1", "hung-2", "hung-3", "hung-4", "hung-5", "quick-1", "quick-2"}
	r.Exec(t, `INSERT INTO {schema}.inbox_probation (consumer, handler, event_id, process)
		SELECT 'inventory', 'reserve', unnest($1::text[]), 'one that has died'`, ids)
	for _, id := range ids {
		r.deliver(msg(id, id))
	}
	r.until(`count(*) = 2 FROM {schema}.effects`)
	require.ElementsMatch(t, []string{"quick-1", "quick-2"}, r.effects())

	close(released)
	r.until(inboxEmpty)
	require.ElementsMatch(t, ids, r.effects())
}
