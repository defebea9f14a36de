// Package wire says what travels between the outbox, a broker and a consumer:
// records, their headers, and the names of topics. It imports no client and no
// database driver. Packages millrace and outbox give users its names.
package wire

import "time"

// The names of headers and of metadata. Package millrace documents each.
const (
	MetaKey           = "_millrace_key"
	MetaTime          = "_millrace_time"
	MetaType          = "_millrace_type"
	MetaVersion       = "_millrace_version"
	MetaAggregateType = "_millrace_aggregate_type"
	MetaCorrelationID = "correlation_id"
	MetaCausationID   = "causation_id"
	MetaContentType   = "content-type"
	MetaPosition      = "_millrace_position"
	MetaRecordTime    = "_millrace_record_time"
	HeaderID          = "_watermill_message_uuid"
)

// TimeLayout is the format of [MetaTime].
const TimeLayout = time.RFC3339Nano
