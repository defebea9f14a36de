package pg

import (
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// A pgtype.Map caches as it goes, so it cannot be shared.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// DriverArgs returns the arguments of one of Millrace's statements in the forms
// that every database/sql driver takes: arrays and durations as text, and nil slices as NULL.
func DriverArgs(args []any) ([]any, error) {
	types, _ := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	plain := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case []byte:
			if arg != nil {
				plain[i] = arg
			}
		case time.Duration:
			plain[i] = fmt.Sprint(arg.Microseconds(), " microseconds")
		case []string, [][]byte, []int64, []bool, []time.Duration, []*time.Time:
			array, _ := types.TypeForValue(arg)
			text, err := types.Encode(array.OID, pgtype.TextFormatCode, arg, nil)
			if err != nil {
				return nil, fmt.Errorf("encode argument %d: %w", i+1, err)
			}
			if text != nil {
				plain[i] = string(text)
			}
		default:
			plain[i] = arg
		}
	}
	return plain, nil
}
