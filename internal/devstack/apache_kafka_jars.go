package devstack

import (
	"context"
	"os/exec"
)

// ApacheKafkaVersion is the release that [StartApacheKafka] runs.
const ApacheKafkaVersion = "4.3.1"

const kafkaDependencies = `
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>` + ApacheKafkaVersion + `</version></dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>` + ApacheKafkaVersion + `</version>
      <exclusions><exclusion><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId></exclusion></exclusions>
    </dependency>`

func kafkaJars(ctx context.Context) (string, error) {
	return mavenJars(ctx, "kafka-"+ApacheKafkaVersion, kafkaDependencies)
}

// KafkaTool is [ApacheKafka.Java] for a broker that was started elsewhere.
func KafkaTool(ctx context.Context, class string, args ...string) (*exec.Cmd, error) {
	jars, err := kafkaJars(ctx)
	if err != nil {
		return nil, err
	}
	return java(ctx, jars, nil, class, args...), nil
}
