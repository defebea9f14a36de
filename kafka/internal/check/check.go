// Package check holds the rules for settings and names that both Kafka
// transports apply.
package check

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace-go/millrace/internal/setting"
)

const defaultPort = "9092"

// Brokers splits entries on commas and white space, so that the value of an
// environment variable can be passed as it is. It returns host:port addresses.
func Brokers(entries []string) ([]string, error) {
	brokers := strings.FieldsFunc(strings.Join(entries, ","), func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	})
	if len(brokers) == 0 {
		return nil, errors.New("no brokers: set Brokers to one or more host:port addresses")
	}
	for i, broker := range brokers {
		address, err := brokerAddress(broker)
		if err != nil {
			// The entry is not quoted: a URL may hold a password.
			return nil, fmt.Errorf("broker %d of %d is not host:port: %w", i+1, len(brokers), err)
		}
		brokers[i] = address
	}
	return brokers, nil
}

func brokerAddress(broker string) (string, error) {
	if isIP(broker) {
		return net.JoinHostPort(broker, defaultPort), nil
	}
	host, port := broker, defaultPort
	if colon := strings.LastIndexByte(broker, ':'); colon > strings.LastIndexByte(broker, ']') {
		host, port = broker[:colon], broker[colon+1:]
	}
	inBrackets := strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") && isIP(host[1:len(host)-1])

	switch {
	case host == "" || strings.ContainsAny(broker, "/@"):
		return "", errors.New("name the host, without a scheme or credentials")
	case strings.Contains(broker, "\uFEFF"):
		return "", errors.New("it has a byte order mark: save its file without one")
	case strings.Contains(broker, ";"):
		return "", errors.New("separate brokers with commas, not semicolons")
	case strings.ContainsAny(broker, `"'`):
		return "", errors.New("leave out the quotes")
	case !inBrackets && strings.ContainsAny(broker, "[]"):
		return "", errors.New("leave out the brackets, which go only around an IPv6 address")
	case !inBrackets && strings.ContainsFunc(host, illegalInHost):
		return "", errors.New("a host name has only ASCII letters, digits, dots, underscores and hyphens")
	case !isPort(port):
		return "", errors.New("its port must be a number from 1 to 65535")
	}
	return host + ":" + port, nil
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

func illegalInHost(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
}

// Group refuses a consumer group that is empty, or that has what an editor or an env
// file left in it. Kafka would take that for another group, which starts from the
// first record. The name is not cleaned, since that too could change the group.
func Group(group string) error {
	if setting.Trim(group) == "" {
		return errors.New("no consumer group: set Group, the name under which Kafka remembers what was consumed")
	}
	if setting.Unquote(group) != group || strings.ContainsFunc(group, unicode.IsControl) || !utf8.ValidString(group) {
		return fmt.Errorf("the Group %+.300q has spaces or quotes around it, or a character that cannot be seen: remove them", group)
	}
	return nil
}

// SecondSubscription is the error for consuming a topic twice through one subscriber.
// Both consumers would be members of one group, so Kafka would give each a part of
// the partitions.
func SecondSubscription(group, topic string) error {
	return fmt.Errorf("group %q already consumes topic %q through this Subscriber, and two handlers in one group "+
		"would each miss some events: give each handler its own Subscriber with its own Group", group, topic)
}
