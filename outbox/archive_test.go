package outbox_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
)

const (
	logIsEmpty    = `NOT EXISTS (SELECT FROM {schema}.outbox)`
	archiveFailed = "relay could not archive old events"
)

func TestArchivedEventsAreSentAgainAsTheyWere(t *testing.T) {
	t.Parallel()
	r, dir := newRig(t), t.TempDir()
	events := []outbox.Event{
		{ID: "text", Topic: "orders", Key: "café", Type: "placed", Payload: []byte(`{"a": "<é>"}`)},
		{ID: "binary", Topic: "orders", Key: "\xff\x00", Payload: []byte("\xfe\x00"), Headers: map[string]string{"\xff": "a", "b": "\xff", "c": ""}},
		{ID: "long key", Topic: "orders", Key: strings.Repeat("k", 2000), Payload: []byte{}},
		{ID: "tombstone", Topic: "orders", Key: "café"},
		{ID: "elsewhere", Topic: "audit", Payload: []byte("x")},
	}
	r.commit(events...)
	r.relay(r.broker, outbox.RelayConfig{Retention: time.Second, Archive: outbox.ArchiveTo(dir)})
	r.until(logIsEmpty)
	archived, err := outbox.ReadArchive(dir)
	require.NoError(t, err)

	again := newRig(t)
	again.start()
	n, err := again.store().ResendArchived(t.Context(), archived, outbox.Resend{Topic: "orders"})
	require.NoError(t, err)
	require.Equal(t, 4, n)
	again.await(4)
	require.Equal(t, []string{"text", "tombstone"}, again.ofKey("café"))
	for _, e := range events[:4] {
		first, second := r.message(e.ID), again.message(e.ID)
		require.NotEmpty(t, second.Metadata[outbox.HeaderResent])
		delete(second.Metadata, outbox.HeaderResent)
		require.Equal(t, first.Metadata, second.Metadata, e.ID)
		require.Equal(t, first.Payload, second.Payload, e.ID)
		require.Equal(t, e.Key, millrace.Key(second))
	}
}

func TestNothingIsDeletedThatTheArchiveHasNotTaken(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.driver = "postgres"
	r.commit(event("k", "a"), event("k", "b"))
	var calls atomic.Int64
	stop := r.relay(r.broker, outbox.RelayConfig{Retention: time.Second, Archive: func(context.Context, []outbox.Archived) error {
		if calls.Add(1) == 1 {
			panic("a bug")
		}
		return errors.New("the disk is full")
	}})
	require.Contains(t, r.logged(archiveFailed, 1)["error"], "a bug")
	require.Contains(t, r.logged(archiveFailed, 2)["error"], "the disk is full")
	stop()

	failures := len(r.log.all(archiveFailed))
	stop = r.start()
	require.Contains(t, r.logged(archiveFailed, failures+1)["error"], "this relay has no archive")
	stop()
	require.EqualValues(t, 2, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))

	r.relay(r.broker, outbox.RelayConfig{StopArchiving: true})
	r.until(logIsEmpty)
}

func readIDs(path string) (ids []string, err error) {
	events, err := outbox.ReadArchive(path)
	if err != nil {
		return nil, err
	}
	for e, err := range events {
		if err != nil {
			return ids, err
		}
		ids = append(ids, e.ID)
	}
	return ids, nil
}

func TestAnEventThatWasArchivedTwiceIsReadOnceAndInOrder(t *testing.T) {
	t.Parallel()
	dir, now := t.TempDir(), time.Now()
	a := outbox.Archived{Seq: 9, Time: now, ID: "a", Topic: "t"}
	b := outbox.Archived{Seq: 10, Time: now, ID: "b", Topic: "t"}
	c := outbox.Archived{Seq: 11, Time: now.AddDate(0, 0, -2), ID: "c", Topic: "t"}
	for _, page := range [][]outbox.Archived{{a, b}, {a}, {b}, {c}} {
		require.NoError(t, outbox.ArchiveTo(dir)(t.Context(), page))
	}
	ids, err := readIDs(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b", "c"}, ids)
	require.Error(t, outbox.ArchiveTo(filepath.Join(dir, "not mounted"))(t.Context(), []outbox.Archived{a}))
}

func TestAnEditedArchiveIsReadOrRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	const line = `{"seq":1,"time":"2027-01-01T00:00:00Z","id":"a","topic":"t","payload":""}`
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte(line + "\n"))
	require.NoError(t, zipper.Close())
	for content, want := range map[string]string{
		"\ufeff" + line + "\r\n\r\n":                                        "",
		"\xff\xfe" + strings.Join(strings.Split(line, ""), "\x00") + "\x00": "",
		zipped.String():                                 "",
		zipped.String()[:zipped.Len()-4]:                "cut short",
		line + "\n" + line[:20]:                         "line 2",
		strings.Replace(line, `"payload"`, `"body"`, 1): "either a payload or tombstone",
		strings.Replace(line, `"a"`, "\"\xe9\"", 1):     "not UTF-8",
		strings.Repeat("x", 9<<20):                      "over the limit",
	} {
		path := filepath.Join(t.TempDir(), "events.jsonl")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		ids, err := readIDs(path)
		if want != "" {
			require.ErrorContains(t, err, want)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, []string{"a"}, ids)
	}
	_, err := readIDs(t.TempDir())
	require.ErrorContains(t, err, "has no .jsonl.gz")
}
