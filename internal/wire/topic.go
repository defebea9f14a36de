package wire

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

const maxTopicLength = 249

// CheckTopic refuses a name that no Kafka topic can have.
func CheckTopic(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxTopicLength || strings.ContainsFunc(name, illegalInTopic) {
		return fmt.Errorf("%.300q is not a legal topic name: use 1 to %d ASCII letters, digits, dots, underscores and hyphens", name, maxTopicLength)
	}
	return nil
}

func illegalInTopic(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
}

// TopicInfo is what a broker says about a topic. kafka.Publisher supplies it.
type TopicInfo struct {
	Name string
	// Missing: it does not exist. Err is any other reason for which the rest is not known.
	Missing bool
	Err     error
	// Partitions is how many it has.
	Partitions int
	// Replicas is the least that any partition has, and MinInSync how many must have
	// a record before it is acknowledged.
	Replicas, MinInSync int
	// UncleanElection: a replica that lacks acknowledged records may become the leader.
	UncleanElection bool
	// MaxBytes is the limit on a record's size, and PublisherMaxBytes the publisher's own.
	MaxBytes, PublisherMaxBytes int
	Compacted                   bool
	// Retention is negative if records are kept for ever.
	Retention time.Duration
	// Segment is how long a file of the log may take new records. Kafka deletes whole
	// files, so a record can last for Retention plus Segment.
	Segment time.Duration
}
