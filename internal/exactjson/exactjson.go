// Package exactjson decodes JSON without changing any number in it.
package exactjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"sync"
)

// Unmarshal is json.Unmarshal, except for a number that goes into an `any` and that a
// float64 cannot hold, such as a 64-bit id. That becomes a json.Number. Other numbers
// are float64 as usual, so code that asserts that type keeps working.
func Unmarshal(data []byte, v any) error {
	if !mayHoldAny(reflect.TypeOf(v)) || !hasLongNumber(data) || !json.Valid(data) {
		return json.Unmarshal(data, v)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(v); err != nil {
		return err
	}
	restoreFloats(reflect.ValueOf(v))
	return nil
}

// holdsAnyByType remembers the answers of mayHoldAny.
var holdsAnyByType sync.Map

// mayHoldAny reports whether there is an interface anywhere in a type. Most have none, and
// their payloads need not be searched for long numbers.
func mayHoldAny(t reflect.Type) bool {
	remembered, _ := holdsAnyByType.Load(t)
	holds, known := remembered.(bool)
	if !known {
		holds = t != nil && reachesInterface(t, map[reflect.Type]bool{})
		holdsAnyByType.Store(t, holds)
	}
	return holds
}

func reachesInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reachesInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if reachesInterface(field.Type, seen) {
				return true
			}
		}
	default:
	}
	return t.Kind() == reflect.Interface
}

// floatDigits is how many decimal digits a float64 always keeps.
const floatDigits = 15

// hasLongNumber may also say yes to digits in a string, which costs only time.
func hasLongNumber(data []byte) bool {
	digits := 0
	for _, c := range data {
		if '0' <= c && c <= '9' {
			digits++
		} else if c != '.' {
			digits = 0
		}
		if digits > floatDigits {
			return true
		}
	}
	return false
}

var unmarshalerType = reflect.TypeFor[json.Unmarshaler]()

// restoreFloats replaces each json.Number in an `any` with a float64, if that is exact.
func restoreFloats(v reflect.Value) {
	if reflect.PointerTo(v.Type()).Implements(unmarshalerType) {
		return // it has decoded itself, and may hold cycles
	}
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return
		}
		if v.Kind() == reflect.Interface && v.CanSet() {
			number, _ := v.Interface().(json.Number)
			if f, exact := toFloat(string(number)); exact {
				v.Set(reflect.ValueOf(f))
			}
		}
		restoreFloats(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				restoreFloats(value)
			}
		}
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return
		}
		for i := range v.Len() {
			restoreFloats(v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			settable := reflect.New(value.Type()).Elem()
			settable.Set(value)
			restoreFloats(settable)
			v.SetMapIndex(key, settable)
		}
	default:
	}
}

func toFloat(number string) (f float64, exact bool) {
	f, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return 0, false
	}
	if !strings.ContainsAny(number, ".eE") {
		n, err := strconv.ParseInt(number, 10, 64)
		return f, err == nil && -1<<53 <= n && n <= 1<<53
	}
	return f, significantDigits(number) == significantDigits(strconv.FormatFloat(f, 'e', -1, 64))
}

func significantDigits(number string) string {
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}
