package kafka

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/kafka/internal/check"
	"github.com/millrace-go/millrace/kafka/internal/produce"
)

// ErrClosed is the error of a [Publisher] or [Subscriber] used after Close.
var ErrClosed = produce.ErrClosed

// clientOptions returns what publishers and subscribers have in common.
func clientOptions(brokers []string, clientID string, tlsConfig *tls.Config, auth SASL, logger *slog.Logger) ([]kgo.Opt, error) {
	seeds, err := check.Brokers(brokers)
	if err != nil {
		return nil, err
	}
	clientID, err = check.ClientID(clientID)
	if err != nil {
		return nil, err
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.ClientID(clientID),
		kgo.WithLogger(clientLogger{logger}),
		// Closing a client would wait for a last push of its metrics.
		kgo.DisableClientMetrics(),
		// With the default of 5 s, a new leader or topic is found that late.
		kgo.MetadataMinAge(500 * time.Millisecond),
	}
	if tlsConfig != nil {
		opts = append(opts, kgo.DialTLSConfig(tlsConfig.Clone()))
	}
	if !auth.isZero() {
		mechanism, err := auth.mechanism()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, kgo.ValidateOpts(opts...)
}

// clientLogger passes on franz-go's warnings and errors. They are all logged as
// warnings, because whatever failed is tried again or returned to the caller.
type clientLogger struct{ logger *slog.Logger }

func (clientLogger) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l clientLogger) Log(_ kgo.LogLevel, msg string, keyvals ...any) {
	l.logger.Warn("kafka: "+msg, keyvals...)
}

// setNumber gives a setting its default, or refuses it if it is negative.
func setNumber(name string, value *int, fallback int) error {
	if *value < 0 {
		return fmt.Errorf("%s is negative: leave it zero for the default of %v", name, fallback)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// setDuration gives a setting its default, or refuses it if it is below floor.
func setDuration(name string, value *time.Duration, fallback, floor time.Duration) error {
	*value = cmp.Or(*value, fallback)
	return setting.CheckDuration(name, *value, floor)
}
