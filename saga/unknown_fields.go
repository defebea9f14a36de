package saga

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// errCannotKeep is not permanent: an instance that has the field will succeed.
var errCannotKeep = errors.New("the step rewrote a list in the saga's data whose items have a field that this instance " +
	"does not know, and would lose it; deploy an orchestrator whose data type has the field")

// keepUnknownFields returns after, with the fields that the stored data has and the
// data's Go type lacks. During a rolling deploy, a newer instance wrote those.
//
// All three are JSON. before is stored as decoded and encoded again, so it lacks exactly
// those fields. after is before as the user's code changed it.
func keepUnknownFields(stored, before, after []byte) ([]byte, error) {
	switch {
	case bytes.Equal(stored, before):
		return after, nil
	case allBeginWith('{', stored, before, after):
		return keepInObject(stored, before, after)
	case allBeginWith('[', stored, before, after):
		return keepInArray(stored, before, after)
	default:
		return after, nil
	}
}

func allBeginWith(first byte, values ...[]byte) bool {
	return !slices.ContainsFunc(values, func(v []byte) bool { return len(v) == 0 || v[0] != first })
}

type (
	jsonObject = map[string]json.RawMessage
	jsonArray  = []json.RawMessage
)

func parseAll[T any](stored, before, after []byte) (s, b, a T, err error) {
	err = errors.Join(json.Unmarshal(stored, &s), json.Unmarshal(before, &b), json.Unmarshal(after, &a))
	return s, b, a, err
}

func keepInObject(rawStored, rawBefore, rawAfter []byte) ([]byte, error) {
	stored, before, after, err := parseAll[jsonObject](rawStored, rawBefore, rawAfter)
	if err != nil {
		return nil, err
	}
	kept := false
	for name, value := range stored {
		if before[name] != nil || after[name] != nil {
			value, err = keepUnknownFields(value, before[name], after[name])
			if err != nil {
				return nil, err
			}
		}
		if !bytes.Equal(value, after[name]) {
			after[name] = value
			kept = true
		}
	}
	if !kept {
		return rawAfter, nil
	}
	return json.Marshal(after)
}

func keepInArray(rawStored, rawBefore, rawAfter []byte) ([]byte, error) {
	stored, before, after, err := parseAll[jsonArray](rawStored, rawBefore, rawAfter)
	if err != nil || len(stored) != len(before) {
		return rawAfter, err
	}
	places := placesIn(after, before)
	hasNewItems := len(places) < len(after)
	kept := false
	for i := range stored {
		place, found := places[i]
		item := before[i]
		if found {
			item = after[place]
		}
		merged, err := keepUnknownFields(stored[i], before[i], item)
		switch {
		case err != nil:
			return nil, err
		case bytes.Equal(merged, item): // it has no unknown fields
		case found:
			after[place] = merged
			kept = true
		case hasNewItems: // it may have been removed, or have become one of those
			return nil, errCannotKeep
		}
	}
	if !kept {
		return rawAfter, nil
	}
	return json.Marshal(after)
}

// placesIn maps the index of each item of before to its index in after. It finds an item
// that is unchanged, and one that was changed in place but kept a field that identifies it.
func placesIn(after, before jsonArray) map[int]int {
	places, taken := map[int]int{}, make([]bool, len(after))
	elsewhere := map[string][]int{}
	for i, item := range after {
		if i < len(before) && bytes.Equal(item, before[i]) {
			places[i], taken[i] = i, true
		} else {
			elsewhere[string(item)] = append(elsewhere[string(item)], i)
		}
	}
	for i, item := range before {
		_, found := places[i]
		if equal := elsewhere[string(item)]; !found && len(equal) > 0 {
			places[i], taken[equal[0]] = equal[0], true
			elsewhere[string(item)] = equal[1:]
		}
	}

	itemsWith := map[jsonField]int{}
	for _, item := range before {
		for _, field := range fieldsOf(item) {
			itemsWith[field]++
		}
	}
	for i := range min(len(before), len(after)) {
		if _, found := places[i]; found || taken[i] {
			continue
		}
		was := fieldsOf(before[i])
		identifies := func(field jsonField) bool { return itemsWith[field] == 1 && slices.Contains(was, field) }
		if slices.ContainsFunc(fieldsOf(after[i]), identifies) {
			places[i] = i
		}
	}
	return places
}

type jsonField struct{ name, value string }

// fieldsOf returns nothing for an item that is not an object.
func fieldsOf(item []byte) (fields []jsonField) {
	var object jsonObject
	if json.Unmarshal(item, &object) != nil {
		return nil
	}
	for name, value := range object {
		fields = append(fields, jsonField{name, string(value)})
	}
	return fields
}
