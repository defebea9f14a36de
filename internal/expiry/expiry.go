// Package expiry reports records that Kafka deleted before a consumer group read
// them. Both Kafka subscribers use it, so that they log and count alike.
package expiry

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/millrace-go/millrace/internal/telemetry"
)

// Reporter reports for one group and topic.
type Reporter struct {
	logger  *slog.Logger
	expired metric.Int64Counter
	labels  *telemetry.Labels
}

// NewReporter returns a Reporter, and starts its series at zero.
func NewReporter(logger *slog.Logger, group, topic string) *Reporter {
	r := &Reporter{
		logger:  logger.With("group", group, "topic", topic),
		expired: telemetry.Counter("millrace.kafka.expired", "record", "Records that Kafka deleted before the group read them"),
		labels:  telemetry.NewLabels(attribute.String("group", group), attribute.String("topic", topic)),
	}
	r.expired.Add(context.Background(), 0, r.labels.Add...)
	return r
}

// Report says that the group was to read on from the offset next, but that the
// partition now begins at logStart.
func (r *Reporter) Report(partition int32, next, logStart int64) {
	r.expired.Add(context.Background(), logStart-next, r.labels.Add...)
	r.logger.Error("kafka: records were deleted before they were read, and will not be handled; send them again, and raise the topic's retention",
		"partition", partition, "first_offset", next, "last_offset", logStart-1, "records", logStart-next)
}
