package saga

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/millrace-go/millrace/inbox"
)

// MaxBytes is the limit on a saga's data, a command and a result, each as JSON.
const MaxBytes = 900_000

func change[D any](stored []byte, fn func(*D) error) ([]byte, error) {
	data, err := decode[D]("the saga's data", stored)
	if err != nil {
		return nil, err
	}
	if err := fn(&data); err != nil {
		return nil, err
	}
	return encode("the saga's data", &data)
}

// decode takes no bytes for the zero value. Its error is not permanent, since a
// rolling deploy may be about to bring the type that fits.
func decode[T any](what string, raw []byte) (value T, err error) {
	if len(raw) > 0 {
		if err := json.Unmarshal(raw, &value); err != nil {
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
