// Package display turns values into text for people, alike in terminals and pages.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Line shows as escapes whatever in s is not visible text: what a terminal would act
// on, what would reorder or hide its neighbours, line breaks, and bytes that are not UTF-8.
func Line(s string) string { return escape(s, "") }

// Lines is like [Line], but keeps line breaks and tabs.
func Lines(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && size == 1; !invalid && strconv.IsPrint(r) || strings.ContainsRune(keep, r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// Brief is the first line of s, escaped and cut to a number of characters.
func Brief(s string, limit int) string {
	first, _, more := strings.Cut(s, "\n")
	runes := []rune(Line(strings.TrimSuffix(first, "\r")))
	if more || len(runes) > limit {
		return string(runes[:min(len(runes), limit-1)]) + "…"
	}
	return string(runes)
}

// Age is a length of time in its two largest units.
func Age(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, names string) string {
		if d%large < small {
			return fmt.Sprintf("%d%c", d/large, names[0])
		}
		return fmt.Sprintf("%d%c %d%c", d/large, names[0], d%large/small, names[1])
	}
	switch {
	case d >= day:
		return two(day, time.Hour, "dh")
	case d >= time.Hour:
		return two(time.Hour, time.Minute, "hm")
	case d >= time.Minute:
		return two(time.Minute, time.Second, "ms")
	case d >= time.Second || d <= 0:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}

// When says how long before or after now t is, or "-" for the zero time.
func When(t, now time.Time) string {
	switch {
	case t.IsZero():
		return "-"
	case t.Sub(now).Abs() < time.Second:
		return "now"
	case t.After(now):
		return "in " + Age(t.Sub(now))
	}
	return Age(now.Sub(t)) + " ago"
}

// Time is t in UTC, or "-" for the zero time.
func Time(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format("2006-01-02 15:04:05 UTC")
}

// Number groups digits.
func Number[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// Capped marks a count that stopped early with a plus.
func Capped(n int64, capped bool) string {
	if capped {
		return Number(n) + "+"
	}
	return Number(n)
}

// Estimated marks a count that is an estimate with a tilde.
func Estimated(n int64, estimated bool) string {
	if estimated {
		return "~" + Number(n)
	}
	return Number(n)
}

// Count is a number and its noun, which takes an s unless the number is one.
func Count[N int | int64](n N, noun string) string { return Noun(Number(n), noun) }

// Noun is like [Count], for a number that is already text.
func Noun(number, noun string) string {
	if number == "1" {
		return "1 " + noun
	}
	return number + " " + noun + "s"
}

// Bytes is a size in decimal units.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// Shell quotes s as one word of a command that is offered for pasting.
func Shell(s string) string {
	if s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:") == "" {
		return s
	}
	return "'" + strings.ReplaceAll(Line(s), "'", `'\''`) + "'"
}
