package saga

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/exactjson"
)

// MaxBytes is the limit on a saga's data, a command and a result, each as encoded.
const MaxBytes = 900_000

// change returns the stored data as fn leaves it, with the fields that D lacks kept.
func change[D any](stored []byte, fn func(*D) error) ([]byte, error) {
	data, err := decode[D]("the saga's data", stored)
	if err != nil {
		return nil, err
	}
	before, err := json.Marshal(&data)
	if err != nil {
		return nil, inbox.Permanent(fmt.Errorf("encode the saga's data: %w", err))
	}
	if err := fn(&data); err != nil {
		return nil, err
	}
	after, err := encode("the saga's data", &data)
	if err != nil {
		return nil, err
	}
	merged, err := keepUnknownFields(stored, before, after)
	if err != nil || bytes.Equal(merged, after) {
		return after, err
	}
	// An UnmarshalJSON method may read a field that is never written, such as one under
	// its former name. Keeping that would overrule the change.
	if !decodeAlike[D](merged, after) {
		return after, nil
	}
	return encode("the saga's data", json.RawMessage(merged))
}

// decodeAlike reports whether a D takes the same from both texts.
func decodeAlike[D any](a, b []byte) bool {
	var dataA, dataB D
	if exactjson.Unmarshal(a, &dataA) != nil || exactjson.Unmarshal(b, &dataB) != nil {
		return false
	}
	a, errA := json.Marshal(&dataA)
	b, errB := json.Marshal(&dataB)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

// decode takes no bytes for the zero value. Its error is not permanent, since a
// rolling deploy may be about to bring the type that fits.
func decode[T any](what string, raw []byte) (value T, err error) {
	raw = bytes.TrimSpace(bom.Trim(raw))
	if len(raw) > 0 {
		if err := exactjson.Unmarshal(raw, &value); err != nil {
			return value, fmt.Errorf("decode %s: %w", what, err)
		}
	}
	return value, nil
}

func encode(what string, value any) ([]byte, error) {
	raw, err := json.Marshal(value)
	switch {
	case err != nil:
		return nil, inbox.Permanent(fmt.Errorf("encode %s: %w", what, err))
	case len(raw) > MaxBytes:
		return nil, inbox.Permanent(fmt.Errorf("%s takes %d bytes, over the limit of %d", what, len(raw), MaxBytes))
	case !utf8.Valid(raw):
		return nil, inbox.Permanent(fmt.Errorf("%s is not UTF-8; look at its json.RawMessage fields and MarshalJSON methods", what))
	}
	return raw, nil
}
