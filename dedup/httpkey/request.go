package httpkey

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net/http"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/headers"
)

// request has been checked and read to its end, so a slow client holds no connection
// to the database.
type request struct {
	original *http.Request
	body     []byte
	// key is empty if the request has none and Config.Optional allows that.
	key                 string
	caller, fingerprint [sha256.Size]byte
	// id stands for the schema, the caller and the key.
	id uuid.UUID
}

var errBodyTaken = errors.New("httpkey: the request's body was read before this handler, so a repeat cannot be told from another request; " +
	"have the middleware that reads it put it back")

func (c *core) read(w http.ResponseWriter, r *http.Request) (*request, error) {
	caller := c.Caller(r)
	if caller == "" {
		return nil, errNoCaller
	}
	req := &request{original: r, caller: sha256.Sum256([]byte(caller))}
	var err error
	if req.key, err = c.findKey(r); err != nil {
		return nil, err
	}
	if req.body, err = c.readBody(w, r); err != nil {
		return nil, err
	}
	if req.key == "" {
		req.id = uuid.New()
		return req, nil
	}
	req.id = uuid.NewHash(sha256.New(), uuid.Nil, append(headers.Append(nil, string(c.schema), req.key), caller...), 8)

	// RequestURI still has what http.StripPrefix takes from the URL.
	hash := sha256.New()
	hash.Write(headers.Append(nil, r.Method, cmp.Or(r.RequestURI, r.URL.RequestURI())))
	hash.Write(req.body)
	req.fingerprint = [sha256.Size]byte(hash.Sum(nil))
	return req, nil
}

func (c *core) findKey(r *http.Request) (string, error) {
	switch fields := r.Header.Values(Header); {
	case len(fields) == 0 && c.Optional:
		return "", nil
	case len(fields) == 0:
		return "", errNoKey
	case len(fields) > 1:
		return "", Refuse(http.StatusBadRequest, "The request has %d %s headers, and may have one.", len(fields), Header)
	default:
		key, err := parseKey(fields[0])
		if err != nil {
			return "", Refuse(http.StatusBadRequest, "The %s %v.", Header, err)
		}
		return key, nil
	}
}

// trustedLength is the most memory that a client gets for bytes that it has yet to send.
const trustedLength = 256 << 10

func (c *core) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), trustedLength)+bytes.MinRead))
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, cmp.Or[io.ReadCloser](r.Body, http.NoBody), int64(c.MaxRequestBytes)))
	body := buffer.Bytes()
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, Refuse(http.StatusRequestEntityTooLarge, "The request's body is over the limit of %d bytes.", tooLarge.Limit)
	}
	switch {
	case errors.Is(err, http.ErrBodyReadAfterClose), err == nil && len(body) == 0 && (r.ContentLength > 0 || len(r.PostForm) > 0):
		return nil, errBodyTaken
	case err != nil:
		return nil, Refuse(http.StatusBadRequest, "The request's body could not be read to its end.")
	}
	return body, nil
}

// lock is the number of the key's advisory lock. Two keys that share one, which
// takes a collision in 60 bits, cost a 409 if they run at the same moment.
func (req *request) lock() int64 { return int64(binary.BigEndian.Uint64(req.id[:8])) }

// fresh returns a copy that an earlier attempt has not touched.
func (req *request) fresh(ctx context.Context) *http.Request {
	r := req.original.Clone(cause.WithKey(ctx, req.id))
	r.Body = io.NopCloser(bytes.NewReader(req.body))
	return r
}
