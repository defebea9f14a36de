package exactjson

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestANumberIsAFloatOnlyIfThatIsExact(t *testing.T) {
	for text, want := range map[string]any{
		"1":                      1.0,
		"0.30000000000000004":    0.30000000000000004,
		"1.500000000000000000e3": 1500.0,
		"9007199254740992":       float64(1 << 53),
		"9007199254740993":       json.Number("9007199254740993"),
		"-1152921504606847000":   json.Number("-1152921504606847000"),
		"18446744073709551616":   json.Number("18446744073709551616"),
		"12345678.123456789012":  json.Number("12345678.123456789012"),
	} {
		var got any
		require.NoError(t, Unmarshal([]byte(text), &got))
		require.Equal(t, want, got)
	}
}

func TestSmallNumbersBesideALargeOneStayFloats(t *testing.T) {
	type inner struct{ Value any }
	type outer struct {
		inner
		ID      int64
		Number  json.Number
		Pointer *inner
		ByName  map[string]inner
		List    []any
		Null    any
	}
	text := []byte(`{"Value":1,"ID":1152921504606846977,"Number":2,"Pointer":{"Value":3},
		"ByName":{"a":{"Value":4}},"List":[5,{"b":[6]},"7"],"Null":null}`)
	var got, want outer
	require.NoError(t, Unmarshal(text, &got))
	require.NoError(t, json.Unmarshal(text, &want))
	require.Equal(t, want, got)

	require.Error(t, Unmarshal(append(text, '}'), &got))
}
