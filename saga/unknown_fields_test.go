package saga

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFieldsThatTheDataTypeLacksSurviveAChange(t *testing.T) {
	t.Parallel()
	type line struct {
		SKU string
		N   int
	}
	type order struct {
		Note  string `json:",omitempty"`
		Lines []line
		Gifts map[string]line
	}
	const (
		a, b  = `{"SKU":"a","N":1,"Tax":7}`, `{"SKU":"b","N":2,"Tax":8}`
		gifts = `{"x":` + a + `,"y":` + b + `}`
	)
	text := func(lines, gifts string) string {
		return `{"Coupon":1152921504606846977,"Lines":[` + lines + `],"Gifts":` + gifts + `}`
	}
	stored := []byte(`{"Note":"n",` + text(a+","+b, gifts)[1:])
	for name, c := range map[string]struct {
		change func(*order)
		want   string
	}{
		"a field is cleared": {func(*order) {}, text(a+","+b, gifts)},
		"a key is deleted":   {func(o *order) { delete(o.Gifts, "y") }, text(a+","+b, `{"x":`+a+`}`)},
		"items are moved":    {func(o *order) { slices.Reverse(o.Lines) }, text(b+","+a, gifts)},
		"an item is removed": {func(o *order) { o.Lines = o.Lines[1:] }, text(b, gifts)},
		"items are changed and added": {
			func(o *order) { o.Lines = []line{{"a", 2}, {"b", 3}, {"c", 1}} },
			text(`{"SKU":"a","N":2,"Tax":7},{"SKU":"b","N":3,"Tax":8},{"SKU":"c","N":1}`, gifts),
		},
		"items are changed and moved": {func(o *order) { o.Lines = []line{{"b", 5}, {"a", 6}} }, ""},
	} {
		got, err := change(stored, func(o *order) error {
			o.Note = ""
			c.change(o)
			return nil
		})
		if c.want == "" {
			require.ErrorIs(t, err, errCannotKeep, name)
			continue
		}
		require.NoError(t, err, name)
		require.JSONEq(t, c.want, string(got), name)
		require.Contains(t, string(got), "1152921504606846977", name)
	}
}

// renamed reads its field under a former name too.
type renamed struct{ New int }

func (r *renamed) UnmarshalJSON(raw []byte) error {
	var both struct{ Old, New int }
	err := json.Unmarshal(raw, &both)
	r.New = max(both.Old, both.New)
	return err
}

func TestAFieldsFormerNameDoesNotOverruleAChange(t *testing.T) {
	t.Parallel()
	got, err := change([]byte(`{"Old":5}`), func(r *renamed) error {
		r.New--
		return nil
	})
	require.NoError(t, err)
	require.JSONEq(t, `{"New":4}`, string(got))
}
