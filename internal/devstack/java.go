package devstack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Without slf4j-simple, a server that fails to start does not say why.
const pom = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId><artifactId>devstack</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>%s
  </dependencies>
</project>
`

// mavenJars returns a directory that holds the dependencies and all that they need.
func mavenJars(ctx context.Context, name, dependencies string) (string, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return "", fmt.Errorf("run %s (install Java 17 or later): %w", name, err)
	}
	return cached(ctx, name, func(ctx context.Context, dir, scratch string) error {
		if _, err := exec.LookPath("mvn"); err != nil {
			return fmt.Errorf("install Maven: %w", err)
		}
		if err := os.WriteFile(filepath.Join(scratch, "pom.xml"), fmt.Appendf(nil, pom, dependencies), 0o600); err != nil {
			return err
		}
		mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--strict-checksums",
			"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+dir)
		mvn.Dir = scratch
		if output, err := mvn.CombinedOutput(); err != nil {
			return fmt.Errorf("mvn: %w\n%s", errors.Join(ctx.Err(), err), tail(output))
		}
		return nil
	})
}

// java returns a command that runs a class. The options override the defaults.
func java(ctx context.Context, jars string, options []string, class string, args ...string) *exec.Cmd {
	defaults := []string{
		"-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-XX:-UsePerfData", // a killed JVM would leave its counters in the temporary directory
	}
	return exec.CommandContext(ctx, "java", slices.Concat(defaults, options, []string{"-cp", filepath.Join(jars, "*"), class}, args)...)
}

// writeProperties writes a Java properties file. Settings override defaults.
func writeProperties(path string, defaults, settings map[string]string) error {
	maps.Copy(defaults, settings)
	var text strings.Builder
	for name, value := range defaults {
		fmt.Fprintf(&text, "%s=%s\n", name, strings.ReplaceAll(value, `\`, `\\`))
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}
