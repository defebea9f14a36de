package dashboard_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
)

// follow opens the first link of a page whose address has the text.
func (s *site) follow(page, text string) string {
	s.t.Helper()
	for _, address := range attributes(page, ` href`) {
		if strings.Contains(address, text) {
			return s.get(address)
		}
	}
	require.FailNow(s.t, "no link has "+text, page)
	return ""
}

func TestAMessageThatIsBeingRetriedHasAPage(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "twelve euros", "m1", "m2")
	s.Exec(t, `UPDATE {schema}.inbox SET due_at = now() + interval '1 hour' WHERE event_id = 'm1'`)
	list := s.follow(s.get(""), "view=stored")
	require.Contains(t, list, "1–2 of 2")
	page := s.follow(list, "view=stored-message")
	require.Contains(t, page, ">retrying<")
	require.Contains(t, page, `id="error">cannot charge twelve euros`)
}

func TestADoubleClickRepairsOnceAndShowsTheResult(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Deliver("a", "bad", "m1")
	s.Stick("one")
	for address, result := range map[string]string{
		"?view=discard-dead-letters":      "Discarded 1 dead letter.",
		"?view=saga&name=checkout&id=one": "Resumed.",
	} {
		action := attributes(s.get(address), `method="post" action`)[0]
		for range 2 {
			require.Contains(t, s.do(http.MethodPost, action, http.StatusOK), `good" role="status">`+result)
		}
		require.Contains(t, s.do(http.MethodPost, asAnotherPerson(action), http.StatusOK), `warn" role="status">Nothing was changed`)
	}
}

func TestAListKeepsItsPlaceAndAlwaysLeadsToTheRowsThatRemain(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	for i := range 101 {
		s.Deliver(fmt.Sprint("k", i), "bad", fmt.Sprint("m", i))
	}
	turn := func(page, rel string) string { return s.get(attributes(page, `rel="`+rel+`" href`)[0]) }
	last := turn(turn(s.get("?view=dead-letters&consumer=billing"), "next"), "next")
	require.Contains(t, last, "101–101 of 101")
	middle := turn(last, "prev")
	require.Contains(t, middle, "51–100 of 101")
	require.Contains(t, turn(middle, "prev"), "1–50 of 101")

	discardFirst := func(list string) string {
		return s.submit(s.follow(s.follow(list, "id="), "view=discard-dead-letters"))
	}
	emptied := discardFirst(last)
	require.Contains(t, emptied, "so this is the first")
	require.Contains(t, emptied, "1–50 of 100")
	kept := discardFirst(middle)
	require.Contains(t, kept, "51–99 of 99")
	require.Contains(t, kept, `name="consumer" value="billing"`)

	require.Contains(t, s.get("?view=dead-letters&after=1x"), "1–50 of 99")
	require.Contains(t, s.get("?view=dead-letters&key=k7+"), "1–1 of 1")
	s.Fork("7")
	require.Contains(t, s.get("?view=sagas&after=damaged"), "1–1 of 1")
	require.Contains(t, s.do(http.MethodGet, "?view=dead-letter&id=101", http.StatusNotFound), "retried or discarded")
}

func TestADiscardNamesItsMessageAndIsOnRecord(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	s := newSite(t, dashboard.Config{User: func(*http.Request) string { return "ann" }, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	s.Deliver("order-7", "bad", "m1")
	question := s.get("?view=discard-dead-letters&id=1")
	for _, fact := range []string{">order-7<", ">orders<", "cannot charge bad"} {
		require.Contains(t, question, fact)
	}
	s.submit(question)
	found := s.get("?view=search&q=m1")
	require.Contains(t, found, ">discarded<")
	require.Contains(t, found, ">ann<")
	require.NotContains(t, found, ">handled<")
	s.server.Close() // it waits for the handlers, which write the log
	require.Contains(t, log.String(), "user=ann events=[m1]")
}

func TestASagasLastChangeIsItsLatestEntry(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.Fork("7")
	s.Exec(t, `UPDATE {schema}.sagas SET status_at = '2001-02-03'`)
	require.NotContains(t, s.get("?view=saga&name=trip&id=7"), "2001-02-0")
}

func TestAnOrderIsFollowedAndRepairedAcrossSchemas(t *testing.T) {
	t.Parallel()
	bank := scene.New(t)
	s := newSite(t, dashboard.Config{Others: map[string]*admin.Admin{"the bank": bank.Admin}})
	s.Add(outbox.Event{ID: "e1", Topic: scene.Orders, Key: "order-7"})
	s.Deliver("other", "bad", "same number")
	bank.Deliver("order-7", "declined", "e1")

	found := s.get("?view=search&q=order-7")
	require.Contains(t, found, "dead letter</span> billing")
	letter := s.follow(found, "id=1&view=dead-letter")
	require.Contains(t, letter, "cannot charge declined")
	require.Contains(t, letter, `name="schema" value="the bank"`)
	require.Contains(t, s.submit(s.follow(letter, "view=discard-dead-letters")), "There are no dead letters.")
	require.Zero(t, bank.Int(t, `SELECT count(*) FROM {schema}.inbox`))
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.inbox`))
	s.do(http.MethodPost, "?view=discard-dead-letters&id=1&schema=unknown", http.StatusNotFound)
}
