package middleware_test

import (
	"context"
	"fmt"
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

	"github.com/millrace-go/millrace/inbox"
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
// Two slow messages, one of them another consumer's, are running at the first deaths and
// must not be blamed for them.
func runVictim(url, schema string) {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	r := &rig{Database: testenv.Database{Schema: schema}}
	router := message.NewDefaultRouter(watermill.NopLogger{})
	slowUnderWay := make(chan struct{}, 2*2) // each is told of when it starts and when it is acked
	sources := map[string]source{"inventory": make(source), "billing": make(source)}
	slowFor := map[string]time.Duration{"inventory": 1500 * time.Millisecond, "billing": 2500 * time.Millisecond}
	for name, source := range sources {
		once, err := middleware.New(pool, middleware.Config{Consumer: name, Schema: schema})
		if err != nil {
			log.Fatal(err)
		}
		router.AddConsumerHandler(name, "orders", once.Subscriber(source), once.Handle(func(ctx context.Context, tx pgx.Tx, m *message.Message) error {
			switch m.UUID {
			case "killer":
				time.Sleep(300 * time.Millisecond) // the other consumer may start its message meanwhile
				os.Exit(killed)
			case "slow":
				slowUnderWay <- struct{}{}
				time.Sleep(slowFor[name])
			}
			return r.effect(ctx, tx, m)
		}))
	}
	go func() { log.Fatal(router.Run(ctx)) }()
	sources["inventory"].deliver(msg("k", "first"))
	for _, source := range sources {
		go func() {
			source.deliver(msg("slow", "slow"))
			slowUnderWay <- struct{}{}
		}()
		<-slowUnderWay
	}
	for _, m := range []*message.Message{msg("k", "killer"), msg("k", "behind"), msg("other", "other")} {
		sources["inventory"].deliver(m)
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
	require.Equal(t, []string{"first", "other"}, r.strings(`SELECT id FROM {schema}.effects WHERE id <> 'slow' ORDER BY n`))
	require.EqualValues(t, 2, r.Int(t, `SELECT count(*) FROM {schema}.effects WHERE id = 'slow'`))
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

// storeDue puts messages in the inbox, each key's in the order given, and stops the handler.
// They are all due when it next starts.
func (r *rig) storeDue(msgs ...*message.Message) {
	stop := r.handle(func(context.Context, outbox.Tx, *message.Message) error { return inbox.Snooze(time.Hour, errBroken) })
	r.deliver(msgs...)
	stop()
	r.Exec(r.t, `UPDATE {schema}.inbox SET due_at = now(); UPDATE {schema}.inbox_lanes SET due_at = now()`)
}

func TestKeysThatSurviveSuspicionRunSideBySideAgain(t *testing.T) {
	r := pgxRig(t)
	const keys = 3
	var msgs []*message.Message
	for key := range keys {
		for n := range 3 {
			msgs = append(msgs, msg(fmt.Sprint(key), fmt.Sprint(key, "-", n)))
		}
	}
	r.storeDue(msgs...)
	r.Exec(t, `UPDATE {schema}.inbox_lanes SET crashes = 1, due_at = NULL, holder = 'one that has died', held_until = now()`)

	released := make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if strings.HasSuffix(m.UUID, "-2") {
			<-released
		}
		return r.effect(ctx, tx, m)
	})
	defer release()
	// Each key is still taken one message at a time, in case a later one is the killer. So only
	// its last is left.
	r.until(fmt.Sprintf(`count(*) = %d AND bool_and(holder IS NOT NULL AND careful = 0)
		FROM {schema}.inbox JOIN {schema}.inbox_lanes USING (lane)`, keys))
	release()
	r.until(inboxEmpty)
	require.Len(t, r.effects(), 3*keys)
}

func TestAHungKeyWithALargeBacklogLeavesTheInboxRoomForOthers(t *testing.T) {
	r := pgxRig(t)
	var msgs []*message.Message
	for n := range 40 {
		m := msg("hung", fmt.Sprint("hung-", n))
		m.Payload = make([]byte, 900_000)
		msgs = append(msgs, m)
	}
	r.storeDue(msgs...)

	hanging, released := make(chan struct{}), make(chan struct{})
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		switch {
		case m.UUID == "hung-0":
			close(hanging)
			<-released
		case m.UUID == "other" && middleware.Attempt(ctx) == 1:
			return errBroken
		}
		return r.effect(ctx, tx, m)
	})
	defer close(released)
	testenv.Await(t, hanging)
	r.deliver(msg("other", "other"))
	r.until(`count(*) = 1 FROM {schema}.effects`)
}

// Otherwise its killer would run beside another key's last chance, and have that condemned.
func TestAKeyThatWasASuspectIsOneAgainAfterOneCrash(t *testing.T) {
	r := pgxRig(t)
	r.storeDue(msg("k", "killer"))
	r.Exec(t, `UPDATE {schema}.inbox_lanes SET singly = 5, due_at = NULL, holder = 'one that has died', held_until = now()`)
	started, released := make(chan bool, 1), make(chan struct{})
	r.handle(func(context.Context, outbox.Tx, *message.Message) error {
		started <- true
		<-released
		return nil
	})
	defer close(released)
	testenv.Await(t, started)
	require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.inbox_lanes WHERE crashes = 1 AND careful > 0`))
}

func TestAHungMessageIsExcusedItsNextCrashOnlySoOften(t *testing.T) {
	r := pgxRig(t)
	r.storeDue(msg("hung", "hung"), msg("quick", "quick"), msg("always hung", "always hung"))
	// All are on their last chance, and so run alone and in this order.
	r.Exec(t, `UPDATE {schema}.inbox_lanes l SET crashes = 3, careful = 1, due_at = m.stored_at,
		excused = CASE m.key WHEN 'always hung' THEN 8 ELSE 0 END FROM {schema}.inbox m WHERE m.lane = l.lane`)
	released := make(chan struct{})
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if m.UUID != "quick" {
			<-released
		}
		return r.effect(ctx, tx, m)
	})
	defer close(released)
	r.until(`count(*) = 1 FROM {schema}.effects`)

	const lanes = `FROM {schema}.inbox_lanes JOIN {schema}.inbox USING (lane)`
	r.until(`holder IS NOT NULL ` + lanes + ` WHERE key = 'always hung'`)
	excusableBy := r.strings(`SELECT (held_until + interval '2 seconds')::text ` + lanes + ` WHERE key = 'always hung'`)[0]
	r.until(`held_until > '` + excusableBy + `' ` + lanes + ` WHERE key = 'always hung'`)
	require.Equal(t, []string{"always hung: 3", "hung: 2"}, r.strings(`SELECT key || ': ' || crashes `+lanes+` WHERE key <> 'quick' ORDER BY key`))
}

func TestAStoredMessageWhoseDeletionAFailoverTakesBackIsDeletedAgain(t *testing.T) {
	r := pgxRig(t)
	r.storeDue(msg("k", "first"), msg("k", "second"))
	r.Exec(t, `UPDATE {schema}.inbox_lanes SET singly = 2;
		CREATE TABLE {schema}.on_standby AS SELECT * FROM {schema}.inbox WHERE event_id = 'first'`)
	started, released := make(chan bool, 1), make(chan struct{})
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if m.UUID == "second" {
			started <- true
			<-released
		}
		return r.effect(ctx, tx, m)
	})
	testenv.Await(t, started)
	r.Exec(t, `ALTER TABLE {schema}.inbox DISABLE TRIGGER check_seq;
		INSERT INTO {schema}.inbox OVERRIDING SYSTEM VALUE SELECT * FROM {schema}.on_standby;
		UPDATE {schema}.inbox_lanes SET done_through = 0`)
	close(released)
	r.until(inboxEmpty)
	require.Equal(t, []string{"first", "second"}, r.effects())
}
