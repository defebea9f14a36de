// Package sravro is the codec for Avro with Confluent Schema Registry, on twmb/avro.
package sravro

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-go/millrace/codec/registry"
	"github.com/millrace-go/millrace/internal/bom"
)

// New returns a codec for structs with `avro` tags. It needs cfg.Schema, which is also
// the reader's schema: a record of any other is resolved to it by Avro's rules, with
// defaults for the fields that it lacks.
func New(client *sr.Client, cfg registry.Config) (*registry.Codec, error) {
	cfg.Schema = string(bom.Trim([]byte(cfg.Schema)))
	if cfg.Schema == "" {
		return nil, errors.New("sravro: Config.Schema is empty")
	}
	// A schema with references can be parsed only once the registry has given those.
	if len(cfg.References) == 0 {
		if _, err := avro.Parse(cfg.Schema); err != nil {
			return nil, fmt.Errorf("sravro: Config.Schema: %w", err)
		}
	}
	return registry.New(client, format{}, cfg)
}

type format struct{}

func (format) Type() sr.SchemaType { return sr.TypeAvro }

func (format) Compile(written, own registry.Source) (registry.Schema, error) {
	writer, err := parse(written)
	if err != nil {
		return nil, err
	}
	reader, err := parse(own)
	if err != nil {
		return nil, fmt.Errorf("parse Config.Schema: %w", err)
	}
	root := writer.Root()
	s := &schema{writer: writer, name: root.Name}
	if root.Namespace != "" && !strings.Contains(root.Name, ".") {
		s.name = root.Namespace + "." + root.Name
	}
	// On a topic of many types most records are not for this reader, and are only named.
	s.resolved = sync.OnceValues(func() (*avro.Schema, error) { return avro.Resolve(writer, reader) })
	return s, nil
}

func parse(source registry.Source) (*avro.Schema, error) {
	var names avro.SchemaCache
	for _, imported := range source.Imports {
		if _, err := names.Parse(imported.Text); err != nil {
			return nil, fmt.Errorf("its reference %q: %w", imported.Name, err)
		}
	}
	return names.Parse(source.Text)
}

type schema struct {
	writer   *avro.Schema
	resolved func() (*avro.Schema, error)
	name     string
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (s *schema) Append(frame []byte, value any) ([]byte, error) {
	// Encoding into a buffer that is used again spares the payload all growing.
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	body, err := s.writer.AppendEncode((*buffer)[:0], value)
	if err != nil {
		return nil, err
	}
	*buffer = body
	return slices.Concat(frame, body), nil
}

func (s *schema) Decode(body []byte, into any) error {
	resolved, err := s.resolved()
	if err != nil {
		return err
	}
	rest, err := resolved.Decode(body, into)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d bytes follow the Avro value, so it was not written with the schema that it names", len(rest))
	}
	return err
}

func (s *schema) TypeName([]byte) (string, error) { return s.name, nil }
