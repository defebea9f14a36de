package httpkey_test

import (
	"bytes"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/dedup/httpkey"
)

func upload(t *testing.T, key string) *http.Request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("invoice", "invoice.pdf")
	require.NoError(t, err)
	_, err = io.WriteString(file, "too large for memory")
	require.NoError(t, errors.Join(err, form.Close()))
	r := request("POST", "/invoices", key, body.String())
	r.Header.Set("Content-Type", form.FormDataContentType())
	return r
}

// spool has the upload written to disk, and returns the name of its file.
func spool(r *http.Request) (string, error) {
	if err := r.ParseMultipartForm(1); err != nil {
		return "", err
	}
	file, _, err := r.FormFile("invoice")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if onDisk, ok := file.(*os.File); ok {
		return onDisk.Name(), nil
	}
	return "", errors.New("the upload is in memory")
}

var errDeadlock = &pgconn.PgError{Code: "40P01"}

func TestUploadsAreDeletedHoweverTheHandlerEnds(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for name, c := range map[string]struct {
		end              func(attempt int) error
		status, attempts int
	}{
		"success":  {func(int) error { return nil }, 200, 1},
		"error":    {func(int) error { return errors.New("no") }, 500, 1},
		"panic":    {func(int) error { panic("no") }, 500, 1},
		"conflict": {func(attempt int) error { return map[int]error{1: errDeadlock}[attempt] }, 200, 2},
	} {
		var files []string
		w := send(s.handle(httpkey.Config{}, func(_ http.ResponseWriter, r *http.Request, _ pgx.Tx) error {
			file, err := spool(r)
			require.NoError(t, err)
			files = append(files, file)
			return c.end(len(files))
		}), upload(t, name))
		require.Equal(t, c.status, w.Code, name)
		require.Len(t, files, c.attempts, name)
		for _, file := range files {
			require.NoFileExists(t, file, name)
		}
	}
}

func TestUploadsThatMiddlewareParsedLastThroughEveryAttempt(t *testing.T) {
	t.Parallel()
	r := upload(t, "k")
	var body strings.Builder
	r.Body = io.NopCloser(io.TeeReader(r.Body, &body))
	file, err := spool(r)
	require.NoError(t, err)
	defer r.MultipartForm.RemoveAll() //nolint:errcheck // as net/http would
	r.Body = io.NopCloser(strings.NewReader(body.String()))

	attempts := 0
	w := send(newShop(t).handle(httpkey.Config{}, func(_ http.ResponseWriter, r *http.Request, _ pgx.Tx) error {
		if attempts++; attempts == 1 {
			return errDeadlock
		}
		_, err := spool(r)
		return err
	}), r)
	require.Equal(t, http.StatusOK, w.Code)
	require.FileExists(t, file)
}
