package service_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

func TestMain(m *testing.M) {
	// A Watermill router that fails to start leaves this waiting for the handlers that never ran.
	testenv.Main(m, goleak.IgnoreAnyFunction("github.com/ThreeDotsLabs/watermill/message.(*Router).watchAllHandlersStopped.func1"))
}

// world is a database, a broker, and the log of the services that run on them.
type world struct {
	*millracetest.Env
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

func newWorld(t *testing.T) *world {
	return &world{Env: millracetest.New(t), t: t}
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Logger.Info(strings.TrimSpace(string(line)))
	return w.log.Write(line)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

// awaitLog waits for the pattern in the log, and returns its last group.
func (w *world) awaitLog(pattern string) string {
	w.t.Helper()
	var match []string
	w.WaitFor(func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(w.logged())
		return match != nil
	})
	return match[len(match)-1]
}

func (w *world) routesURL() string  { return w.awaitLog(`serving routes" url=(\S+)`) }
func (w *world) metricsURL() string { return w.awaitLog(`serving metrics" url=(\S+)/metrics`) }

func (w *world) config() service.Config {
	return service.Config{
		Name: "shop", Schema: "millrace", Pool: w.Pool, Kafka: kafka.PublisherConfig{Brokers: w.Brokers},
		Listen: "0", MetricsListen: service.Off, IgnoreSignals: true, Logger: slog.New(slog.NewTextHandler(w, nil)),
	}
}

func (w *world) service(cfg service.Config) *service.Service {
	w.t.Helper()
	svc, err := service.New(w.t.Context(), cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(svc.Close)
	return svc
}

// start calls run in the background. cancel ends its context, and wait returns its result.
func (w *world) start(run func(context.Context) error) (cancel func(), wait func() error) {
	ctx, cancel := context.WithCancel(w.t.Context())
	returned := make(chan error, 1)
	go func() { returned <- run(ctx) }()
	wait = sync.OnceValue(func() error { return <-returned })
	w.t.Cleanup(func() { assert.NoError(w.t, wait()) })
	return cancel, wait
}

func (w *world) kafkaAdmin() *kadm.Client {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(w.Brokers...), kgo.MetadataMinAge(10*time.Millisecond))
	require.NoError(w.t, err)
	w.t.Cleanup(admin.Close)
	return admin
}

func (w *world) groups() []string {
	groups, err := w.kafkaAdmin().ListGroups(w.t.Context())
	require.NoError(w.t, err)
	return groups.Groups()
}

func (w *world) records(topic string) (n int) {
	ends, err := w.kafkaAdmin().ListEndOffsets(w.t.Context(), topic)
	require.NoError(w.t, err)
	ends.Each(func(end kadm.ListedOffset) { n += int(max(end.Offset, 0)) })
	return n
}

// call returns an answer's status and body, or 0 and the error.
func call(method, url string) (status int, body string) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Idempotency-Key", "first")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, strings.TrimSpace(string(text))
}

func topics(names ...string) (topics []kafka.Topic) {
	for _, name := range names {
		topics = append(topics, kafka.Topic{Name: name, Partitions: 1})
	}
	return topics
}

// announce adds an event through the zero Writer, as a handler that knows no schema would.
func announce(ctx context.Context, tx pgx.Tx, topic, key string) error {
	return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: topic, Key: key, Payload: []byte("{}")})
}

func ignore(context.Context, pgx.Tx, *message.Message) error { return nil }

func anyone(*http.Request) string { return "ann" }
