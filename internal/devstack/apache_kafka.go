package devstack

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// ApacheKafkaConfig adjusts a broker. The zero value is ready to use.
type ApacheKafkaConfig struct {
	// Settings are broker properties, such as "message.max.bytes": "2000".
	Settings map[string]string
	// Users holds passwords by name. With any, the broker has an authorizer, and takes
	// SASL PLAIN at SASLBrokers. Clients of Brokers may still do everything.
	Users map[string]string
}

// ApacheKafka is a real broker. The first of a cluster is also its KRaft controller.
type ApacheKafka struct {
	Brokers, SASLBrokers []string

	server *server
	jars   string
}

// StartApacheKafka starts a new, empty broker. It needs Java 17 or later, and
// Maven the first time. The context bounds only the start.
func StartApacheKafka(ctx context.Context, cfg ApacheKafkaConfig) (*ApacheKafka, error) {
	cluster, err := StartApacheKafkaCluster(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return cluster[0], nil
}

// StartApacheKafkaCluster starts a broker for each config, with ids from 1. Topics have a
// replica on each, and with three or more, a write needs two.
func StartApacheKafkaCluster(ctx context.Context, configs ...ApacheKafkaConfig) ([]*ApacheKafka, error) {
	jars, err := kafkaJars(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := freePorts(1 + 2*len(configs))
	if err != nil {
		return nil, err
	}
	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	cluster := make([]*ApacheKafka, len(configs))
	starting, ctx := errgroup.WithContext(ctx)
	for i, cfg := range configs {
		k := &ApacheKafka{jars: jars, Brokers: []string{loopback(ports[1+2*i])}}
		if len(cfg.Users) > 0 {
			k.SASLBrokers = []string{loopback(ports[2+2*i])}
		}
		cluster[i] = k
		starting.Go(func() error {
			settings := k.settings(i+1, len(configs), loopback(ports[0]), cfg.Users)
			maps.Copy(settings, cfg.Settings)
			if err := k.create(ctx, clusterID, settings); err != nil {
				return err
			}
			return k.Start(ctx)
		})
	}
	if err := starting.Wait(); err != nil {
		for _, k := range cluster {
			if k.server != nil {
				k.Close()
			}
		}
		return nil, err
	}
	return cluster, nil
}

func (k *ApacheKafka) settings(id, brokers int, controller string, users map[string]string) map[string]string {
	replicas, inSync := strconv.Itoa(brokers), strconv.Itoa(min((brokers+1)/2, 2))
	settings := map[string]string{
		"process.roles":                  "broker",
		"node.id":                        strconv.Itoa(id),
		"listeners":                      "PLAINTEXT://" + k.Brokers[0],
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"controller.listener.names":      "CONTROLLER",
		"controller.quorum.voters":       "1@" + controller,
		"log.dirs":                       "data",

		"num.partitions":                           strconv.Itoa(defaultPartitions),
		"default.replication.factor":               replicas,
		"min.insync.replicas":                      inSync,
		"group.min.session.timeout.ms":             strconv.FormatInt(minSessionTimeout.Milliseconds(), 10),
		"group.initial.rebalance.delay.ms":         "0",
		"offsets.topic.num.partitions":             "2",
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.num.partitions":     "2",
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":            inSync,
	}
	if len(users) > 0 {
		login := "org.apache.kafka.common.security.plain.PlainLoginModule required"
		for name, password := range users {
			login += fmt.Sprintf(" user_%s=%q", name, password)
		}
		settings["listeners"] += ",SASL_PLAINTEXT://" + k.SASLBrokers[0]
		settings["sasl.enabled.mechanisms"] = "PLAIN"
		settings["listener.name.sasl_plaintext.plain.sasl.jaas.config"] = login + ";"
		settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
		settings["super.users"] = "User:ANONYMOUS"
	}
	settings["advertised.listeners"] = settings["listeners"]
	if id == 1 {
		settings["process.roles"] += ",controller"
		settings["listeners"] += ",CONTROLLER://" + controller
	}
	return settings
}

func (k *ApacheKafka) create(ctx context.Context, clusterID string, settings map[string]string) (err error) {
	k.server, err = newServer("Kafka", syscall.SIGKILL)
	if err != nil {
		return err
	}
	if err := writeProperties(filepath.Join(k.server.dir, "server.properties"), settings, nil); err != nil {
		return fmt.Errorf("configure Kafka: %w", err)
	}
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
