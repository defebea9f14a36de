package codec

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/exactjson"
)

// JSON is encoding/json, with three differences. It refuses null, which would pass for an
// event of zeros. A payload may start with a byte order mark. In a field of type any, a
// number that a float64 would change is a json.Number.
type JSON struct{}

var errNull = errors.New("the payload is null")

func isNull(payload []byte) bool { return string(bytes.TrimSpace(payload)) == "null" }

// Encode implements [Codec].
func (JSON) Encode(_ context.Context, msg Message, value any) (_ Message, err error) {
	msg.ContentType = "application/json"
	msg.Payload, err = json.Marshal(value)
	if isNull(msg.Payload) {
		err = errNull
	}
	return msg, err
}

// Decode implements [Codec].
func (JSON) Decode(_ context.Context, msg Message, into any) error {
	payload := bom.Trim(msg.Payload)
	if isNull(payload) {
		return errNull
	}
	return exactjson.Unmarshal(payload, into)
}
