package devstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// JavaConfig describes a server whose jars come from Maven.
type JavaConfig struct {
	// Name is for messages. Release names the download, and must change with Dependencies.
	Name, Release string
	// Dependencies holds the <dependency> elements of a pom.xml.
	Dependencies string
	// Options are for Java itself, such as "-Xmx256m".
	Options []string
	Class   string
	Args    []string
	// Properties holds the files to write in the server's directory, by name.
	Properties map[string]map[string]string
	// Ready is called until it succeeds.
	Ready func(context.Context) error
}

// JavaServer is a running JVM with a temporary directory of its own.
type JavaServer struct{ server *server }

// StartJava returns once the server is ready. It needs what [StartApacheKafka]
// needs. The context bounds only the start.
func StartJava(ctx context.Context, cfg JavaConfig) (*JavaServer, error) {
	jars, err := mavenJars(ctx, cfg.Release, cfg.Dependencies)
	if err != nil {
		return nil, err
	}
	s, err := newServer(cfg.Name, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	for name, settings := range cfg.Properties {
		err = errors.Join(err, writeProperties(filepath.Join(s.dir, name), settings, nil))
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("configure %s: %w", cfg.Name, err)
	}
	cmd := java(context.WithoutCancel(ctx), jars, cfg.Options, cfg.Class, cfg.Args...)
	detach(cmd, nil)
	if err := s.start(ctx, cmd, cfg.Ready); err != nil {
		s.close()
		return nil, err
	}
	return &JavaServer{s}, nil
}

// Process returns the JVM, to measure it or to pause it.
func (j *JavaServer) Process() *os.Process { return j.server.process }

// Close stops the server and deletes its data. It may be called again.
func (j *JavaServer) Close() { j.server.close() }
