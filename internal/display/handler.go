package display

import (
	"math"
	"strconv"
	"time"
)

// Lag returns a backlog and the age of its oldest message, or "" if it is not known.
func Lag(messages *int64, age time.Duration) string {
	switch {
	case messages == nil:
		return ""
	case *messages == 0 || age < time.Second:
		return Number(*messages)
	}
	return Number(*messages) + ", " + Age(age)
}

// Rate returns so many a second, with a decimal only for a small one.
func Rate(perSecond float64) string {
	if perSecond >= 10 {
		return Number(int64(math.Round(perSecond))) + "/s"
	}
	return strconv.FormatFloat(math.Round(perSecond*10)/10, 'f', -1, 64) + "/s"
}
