package devstack

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ApacheKafkaConfig adjusts a broker. The zero value is ready to use.
type ApacheKafkaConfig struct {
	// Settings are broker properties, such as "message.max.bytes": "2000".
	Settings map[string]string
}

// ApacheKafka is a real broker that is its own KRaft controller.
type ApacheKafka struct {
	Brokers []string

	server *server
	jars   string
}

// StartApacheKafka starts a new, empty broker. It needs Java 17 or later, and
// Maven the first time. The context bounds only the start.
func StartApacheKafka(ctx context.Context, cfg ApacheKafkaConfig) (*ApacheKafka, error) {
	k := &ApacheKafka{}
	var err error
	if k.jars, err = kafkaJars(ctx); err != nil {
		return nil, err
	}
	if k.server, err = newServer("Kafka", syscall.SIGKILL); err != nil {
		return nil, err
	}
	if err = k.create(ctx, cfg); err == nil {
		err = k.Start(ctx)
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

func (k *ApacheKafka) create(ctx context.Context, cfg ApacheKafkaConfig) error {
	ports, err := freePorts(2)
	if err != nil {
		return err
	}
	broker, controller := loopback(ports[0]), loopback(ports[1])
	k.Brokers = []string{broker}

	settings := map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"listeners":                 "PLAINTEXT://" + broker + ",CONTROLLER://" + controller,
		"advertised.listeners":      "PLAINTEXT://" + broker,
		"controller.listener.names": "CONTROLLER",
		"controller.quorum.voters":  "1@" + controller,
		"log.dirs":                  "data",

		"num.partitions":                           strconv.Itoa(defaultPartitions),
		"group.min.session.timeout.ms":             strconv.FormatInt(minSessionTimeout.Milliseconds(), 10),
		"group.initial.rebalance.delay.ms":         "0",
		"offsets.topic.num.partitions":             "2",
		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.num.partitions":     "2",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
	}
	if err := writeProperties(filepath.Join(k.server.dir, "server.properties"), settings, cfg.Settings); err != nil {
		return fmt.Errorf("configure Kafka: %w", err)
	}

	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	format := k.Java(ctx, "kafka.tools.StorageTool", "format", "--config=server.properties", "--cluster-id="+clusterID)
	format.Dir = k.server.dir
	if output, err := format.CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's storage, which takes Java 17 or later: %w\n%s", errors.Join(ctx.Err(), err), tail(output))
	}
	return nil
}

// Java returns a command that runs one of Kafka's own programs, such as
// org.apache.kafka.tools.consumer.ConsoleConsumer. Its log goes to stderr.
func (k *ApacheKafka) Java(ctx context.Context, class string, args ...string) *exec.Cmd {
	return java(ctx, k.jars, nil, class, args...)
}

// Start brings a stopped broker back at the same address, with its data.
func (k *ApacheKafka) Start(ctx context.Context) error {
	cmd := k.Java(context.WithoutCancel(ctx), "kafka.Kafka", "server.properties")
	detach(cmd, nil)
	return k.server.start(ctx, cmd, func(ctx context.Context) error {
		admin, err := kadm.NewOptClient(kgo.SeedBrokers(k.Brokers...), kgo.RequestRetries(0))
		if err != nil {
			return err
		}
		defer admin.Close()
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		cluster, err := admin.BrokerMetadata(ctx)
		if err == nil && len(cluster.Brokers) == 0 {
			err = errors.New("the broker has not joined its cluster")
		}
		return err
	})
}

// Stop shuts the broker down cleanly.
func (k *ApacheKafka) Stop(ctx context.Context) error { return k.server.stop(ctx, syscall.SIGTERM) }

// Restart is a clean Stop and a Start.
func (k *ApacheKafka) Restart(ctx context.Context) error {
	if err := k.Stop(ctx); err != nil {
		return err
	}
	return k.Start(ctx)
}

// Crash kills the broker and starts it again.
func (k *ApacheKafka) Crash(ctx context.Context) error {
	if err := k.server.stop(ctx, syscall.SIGKILL); err != nil {
		return err
	}
	return k.Start(ctx)
}

// Close stops the broker and deletes its data. It may be called again.
func (k *ApacheKafka) Close() { k.server.close() }
