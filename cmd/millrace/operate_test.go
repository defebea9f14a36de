package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// console runs commands on a scene's schema.
type console struct {
	*scene.Scene
	t *testing.T
}

func newConsole(t *testing.T) console { return console{scene.New(t), t} }

func (c console) env() []string {
	return []string{"DATABASE_URL=" + c.URL, "MILLRACE_SCHEMA=" + c.Schema}
}

// run splits the line at spaces, and returns all that the command printed.
func (c console) run(code int, line string, more ...string) string {
	c.t.Helper()
	p := start(c.t, c.env(), append(strings.Fields(line), more...)...).requireExit(c.t, code)
	return p.stdout.String() + p.stderr.String()
}

func decoded[T any](c console, code int, line string) (value T) {
	c.t.Helper()
	p := start(c.t, c.env(), strings.Fields(line+" --json")...).requireExit(c.t, code)
	require.NoError(c.t, json.Unmarshal([]byte(p.stdout.String()), &value), p.stdout.String())
	return value
}

func TestStatusAndDoctorSayWhatIsStuck(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Add(outbox.Event{Topic: testenv.Topic(t, 1)})
	require.Regexp(t, `(?s)Pending +1, the oldest for .*problem +No relay is running`, c.run(0, "status"))
	status := decoded[map[string]any](c, exitTrouble, "status --check")
	require.Equal(t, false, status["healthy"])
	require.Positive(t, status["oldest_pending_seconds"])
	require.Regexp(t, `Cause: .*\n +Remedy: Run `+"`millrace relay`", c.run(exitTrouble, "doctor"))

	c.Relay()
	require.Contains(t, c.run(0, "status --check"), "Nothing is stuck")
	doctor := "doctor --brokers " + strings.Join(testenv.Brokers(t), ",")
	require.NotContains(t, c.run(0, doctor), "could not be")
	findings := decoded[[]admin.Finding](c, exitTrouble, doctor+" --topic zz-"+testenv.Name(t))
	require.Equal(t, "topic-missing", findings[len(findings)-1].Check)
}

func TestParkedEventsAreRepairedAndResentFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Park("a", "a1", "a2")
	c.Park("b", "b1")
	require.Regexp(t, `(?s)\n1 +invoices +a .*no topic for a1\n2 .*behind 1\nThere are more`, c.run(0, "parked list --limit 2"))
	require.Len(t, decoded[[]outbox.Parked](c, 0, "parked list --limit 0"), 3)
	require.Equal(t, "[]\n", c.run(0, "parked list --json --key c"))
	require.Equal(t, "a2", c.run(0, "parked show 2 --raw"))
	require.Contains(t, c.run(0, "__complete parked show", ""), "3\tinvoices b")
	require.Contains(t, c.run(exitFailure, "parked discard 9 --yes"), "no such parked event")

	c.Mend()
	require.Equal(t, outcome{Matched: 3, DryRun: true}, decoded[outcome](c, 0, "parked discard --all --dry-run"))
	require.Contains(t, c.run(exitUsage, "parked discard 1"), "would discard 1 parked event")
	require.Equal(t, outcome{Matched: 1, Changed: 1}, decoded[outcome](c, 0, "parked discard 1 --yes"))
	c.AwaitSent("a2")
	c.run(0, "parked retry --key b")
	c.AwaitSent("a2", "b1")

	c.Await(0, `SELECT count(*) FROM {schema}.outbox_parked`)
	require.Contains(t, c.run(exitUsage, "resend --since 1h"), "would resend 2 events")
	require.Contains(t, c.run(0, "resend --until 1h --yes"), "No event matches")
	c.run(0, "resend --topic invoices --key a --yes")
	c.AwaitSent("a2", "b1", "a2")
	require.Contains(t, c.run(0, "find a"), "(resent)")
}

func TestDeadLettersAndSagasAreRepairedFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Deliver("a", "bad", "a1", "a2")
	c.Deliver("b", "worse", "b1")
	for _, id := range []string{"back", "one", "two", "three"} {
		c.Stick(id)
	}
	require.Equal(t, "worse", string(decoded[deadLetter](c, 0, "dead-letters show 3").Payload))
	require.Len(t, decoded[[]deadLetter](c, 0, "dead-letters list --error WORSE"), 1)
	require.Regexp(t, `(?s)1 +billing .* a +dead letter.*2 +billing .* a +waiting .*behind 1`, c.run(0, "stored --consumer billing"))
	require.Len(t, decoded[[]admin.Stored](c, 0, "stored"), 3)
	require.Empty(t, decoded[[]admin.Stored](c, 0, "stored --consumer shipping"))
	require.Len(t, decoded[[]saga.Info](c, 0, "sagas list --status Stuck"), 4)
	require.Regexp(t, `charge +stuck +.*the provider is down`, c.run(0, "sagas show checkout one"))
	require.Contains(t, c.run(exitUsage, "sagas abort checkout back"), "may still complete")
	c.run(0, "sagas abort checkout back --yes --reason refunded")
	c.AwaitSaga("back", saga.Compensated)

	c.Mend()
	c.run(exitUsage, "dead-letters discard --key a")
	require.Contains(t, c.run(exitUsage, "dead-letters discard 1"), `topic "orders", key "a"`)
	c.run(0, "dead-letters discard --key a --yes")
	found := decoded[admin.Trail](c, 0, "find a1")
	require.Empty(t, found.Handled)
	require.Len(t, found.Discarded, 1)
	require.Contains(t, found.Discarded[0].By, operator())
	c.AwaitHandled("a2")
	c.run(0, "dead-letters retry --consumer billing")
	c.AwaitHandled("a2", "b1")

	c.run(0, "sagas resume checkout one")
	c.AwaitSaga("one", saga.Completed)
	require.Contains(t, c.run(exitFailure, "sagas resume checkout one"), "not stuck, but completed")
	require.Contains(t, c.run(exitFailure, "sagas abort checkout one --yes"), "point of no return")
	require.Equal(t, outcome{Matched: 2, Changed: 2}, decoded[outcome](c, 0, "sagas resume --all"))
	c.AwaitSaga("two", saga.Completed)
}

func TestASagaIsSignaledFromTheCommandLine(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Fork("7")
	require.Regexp(t, `(?s)Takes signals +approved.*rest +sleeping.*approve +awaiting +approved`, c.run(0, "sagas show trip 7"))
	require.Contains(t, c.run(exitFailure, "sagas signal trip 7 approved yes"), "not JSON")
	require.Contains(t, c.run(exitFailure, "sagas signal trip 7 aproved true"), "none of its steps awaits")
	c.run(0, "sagas signal trip 7 approved true")
	require.Empty(t, decoded[saga.Info](c, 0, "sagas show trip 7").Signals)
	c.run(0, "sagas signal trip 7 approved true")
	require.Contains(t, c.run(exitFailure, "sagas signal trip 7 approved false"), "another value")
}

func TestUsersTextCannotCommandATerminal(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Park(scene.Hostile, "p"+scene.Hostile)
	c.Deliver(scene.Hostile, scene.Hostile, "m"+scene.Hostile)
	c.Stick(scene.Markup)
	for line, last := range map[string][]string{
		"parked list": nil, "parked show 1": nil, "dead-letters list": nil, "dead-letters show 1": nil, "sagas list": nil, "stored": nil,
		"sagas show checkout": {scene.Markup}, "find": {scene.Hostile}, "dead-letters list --json": nil, "find --json": {scene.Hostile},
	} {
		out := c.run(0, line, last...)
		require.Contains(t, out, `\u202e`, line)
		require.False(t, strings.ContainsAny(out, "\x1b\u009b\u202e"), line)
	}
	require.Equal(t, scene.Hostile, decoded[[]deadLetter](c, 0, "dead-letters list")[0].Key)
}

func TestListsRunPastAPage(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	c.Exec(t, `INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, headers) SELECT n, now(), n, 't', '' FROM generate_series(1, 2000) n`)
	for limit, want := range map[string]int{"0": 2000, "999": 999, "1000": 1000, "2000": 2000} {
		events := decoded[[]outbox.Parked](c, 0, "parked list --limit "+limit)
		require.Len(t, events, want)
		require.EqualValues(t, want, events[want-1].Seq)
	}
}

func TestMistakesInRepairsAreCaughtBeforeTheDatabase(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"parked":                                    "list, show, retry, discard",
		"parked lsit":                               "list, show, retry, discard",
		"parked discard --yes":                      "say which to discard",
		"parked discard --all --key=":               "--key is empty",
		"parked discard --all --schema=":            "leave the flag out",
		"parked discard --key a --key b":            "once for each",
		"dead retry --topic a --topic b":            "once for each",
		"resend --key a --key b":                    "once for each",
		"sagas list --name a --name b":              "once for each",
		"resend --all --until 0001-01-01T00:00:00Z": "with its zone",
		"parked show evt-1":                         "first column",
		"dead-letters retry":                        "say which to retry",
		"dead-letters discard 0 --yes":              "first column",
		"dead-letters list --limit -1":              "negative",
		"resend --yes":                              "say which to send again",
		"resend --since 2027-01-01":                 "with its zone",
		"resend --since 1h --until 2h":              "before --until",
		"sagas show order-1":                        "show NAME ID",
		"sagas list --status late":                  "stuck",
		"sagas resume checkout":                     "a NAME and an ID",
		"doctor --topic orders":                     "KAFKA_BROKERS",
		"dashboard --listen 8484":                   "a host and a port",
		"dashboard --listen :0":                     "needs a password",
		"dashboard --listen 0.0.0.0:0":              "needs a password",
		"dashboard --host ops.example":              "needs a password",
		"dashboard --password-file nope":            "no such file",
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			p := start(t, []string{"DATABASE_URL=" + deadDatabase}, strings.Fields(args)...).requireExit(t, exitUsage)
			require.Contains(t, p.stderr.String(), want)
			require.Empty(t, p.stdout.String())
		})
	}
}

func TestOnlyAYesGoesAhead(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]bool{"y\n": true, " YES \r\n": true, "\n": false, "": false, "yep\n": false} {
		require.Equal(t, want, ask(t.Context(), strings.NewReader(answer), io.Discard, ""), answer)
	}
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	require.False(t, ask(interrupted, silent, io.Discard, ""))
}

func TestMomentsAreReadAsPeopleAndToolsWriteThem(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"2027-01-31T09:00:00Z", " 2027-01-31 09:00:00 UTC", "2027-01-31t10:00+01:00", "2027-01-31 09:00:00+00"} {
		var m moment
		require.NoError(t, m.Set(text), text)
		require.True(t, time.Time(m).Equal(time.Date(2027, 1, 31, 9, 0, 0, 0, time.UTC)), text)
	}
}

func TestDashboardServesBehindItsPasswordAndStops(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	p := start(t, append(c.env(), dashboardPassword+"=hunter2\n"), "dashboard", "--listen", "127.0.0.1:0")
	p.stdout.await(t, "/\n")
	for password, want := range map[string]int{"": http.StatusUnauthorized, "hunter2": http.StatusOK} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, regexp.MustCompile(`http://\S+`).FindString(p.stdout.String()), nil)
		require.NoError(t, err)
		req.Close = true
		req.SetBasicAuth("admin", password)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		require.Equal(t, want, resp.StatusCode)
	}
	p.stop(t, syscall.SIGTERM)
}

func TestDashboardWithoutAPasswordServesOnlyTheAddressThatItPrints(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	other := scene.New(t).Schema
	require.Contains(t, c.run(exitFailure, "dashboard --also-schema missing"), "schema missing")
	p := start(t, c.env(), "dashboard", "--listen", "127.0.0.1:0", "--also-schema", other)
	p.stdout.await(t, "\n")
	printed := regexp.MustCompile(`http://\S+`).FindString(p.stdout.String())
	bare, _, _ := strings.Cut(printed, "?")
	for address, want := range map[string]int{bare: http.StatusForbidden, printed: http.StatusOK, printed + "&schema=" + other: http.StatusOK} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		require.NoError(t, err)
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		require.Equal(t, want, resp.StatusCode)
	}
	p.stop(t, syscall.SIGTERM)
}
