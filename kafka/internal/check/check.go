// Package check holds the rules for settings and names that both Kafka
// transports apply.
package check

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// Brokers splits entries on commas and white space, so that the value of an
// environment variable can be passed as it is.
func Brokers(entries []string) ([]string, error) {
	brokers := strings.FieldsFunc(strings.Join(entries, ","), func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	})
	if len(brokers) == 0 {
		return nil, errors.New("no brokers: set Brokers to one or more host:port addresses")
	}
	for i, broker := range brokers {
		// The entry is not quoted: a URL may hold a password.
		if strings.ContainsAny(broker, "/@") || strings.HasPrefix(broker, ":") {
			return nil, fmt.Errorf("broker %d of %d is not host:port: name the host, without a scheme or credentials", i+1, len(brokers))
		}
	}
	return brokers, nil
}

// Group refuses an empty consumer group.
func Group(group string) error {
	if strings.TrimSpace(group) == "" {
		return errors.New("no consumer group: set Group, the name under which Kafka remembers what was consumed")
	}
	return nil
}
