package check

import (
	"cmp"
	"fmt"

	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/wire"
)

// ClientID returns the id to use. It takes what a topic's name may have, as Kafka's own tools do.
func ClientID(id string) (string, error) {
	id = cmp.Or(setting.Trim(id), "millrace")
	if wire.CheckTopic(id) != nil {
		return "", fmt.Errorf("ClientID is %.300q: use up to 249 ASCII letters, digits, dots, underscores and hyphens", id)
	}
	return id, nil
}
