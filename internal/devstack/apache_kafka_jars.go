package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ApacheKafkaVersion is the release that [StartApacheKafka] runs.
const ApacheKafkaVersion = "4.3.1"

// Without slf4j-simple, a broker that fails to start does not say why.
const kafkaPOM = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId><artifactId>devstack</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>` + ApacheKafkaVersion + `</version></dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>` + ApacheKafkaVersion + `</version>
      <exclusions><exclusion><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
`

func downloadKafka(ctx context.Context, dir, scratch string) error {
	if _, err := exec.LookPath("mvn"); err != nil {
		return fmt.Errorf("install Maven, or set KAFKA_BROKERS: %w", err)
	}
	if err := os.WriteFile(filepath.Join(scratch, "pom.xml"), []byte(kafkaPOM), 0o600); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--strict-checksums",
		"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+dir)
	mvn.Dir = scratch
	if output, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("mvn: %w\n%s", errors.Join(ctx.Err(), err), tail(output))
	}
	return nil
}
