// Package srjson is the codec for JSON Schema with Confluent Schema Registry.
package srjson

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/registry"
)

// New returns a codec for types that encoding/json takes. It refuses to write a value that
// does not match the schema, and reads as [codec.JSON] does. A schema that names no draft
// is draft 7. A $ref is followed only to the schema's registered references.
func New(client *sr.Client, cfg registry.Config) (*registry.Codec, error) {
	return registry.New(client, format{}, cfg)
}

type format struct{}

func (format) Type() sr.SchemaType { return sr.TypeJSON }

func (format) Compile(written, _ registry.Source) (registry.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(written.Text))
	if err != nil {
		return nil, err
	}
	keywords, _ := document.(map[string]any)
	title, _ := keywords["title"].(string)
	id, _ := keywords["$id"].(string)
	// Only a writer validates, so a reader is not stopped by a pattern that Go cannot compile.
	validator := sync.OnceValues(func() (*jsonschema.Schema, error) { return compile(document, id, written.Imports) })
	return &schema{title, validator}, nil
}

// location is the address of a schema that has no $id.
var location = &url.URL{Scheme: "registry", Host: "schemas", Path: "/.root"}

func compile(document any, id string, imports []registry.Import) (*jsonschema.Schema, error) {
	base, err := location.Parse(id)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // the default would read local files
	for _, imported := range imports {
		address, badName := base.Parse(imported.Name)
		content, badText := jsonschema.UnmarshalJSON(strings.NewReader(imported.Text))
		err := errors.Join(badName, badText)
		if err == nil {
			err = compiler.AddResource(address.String(), content)
		}
		if _, twice := errors.AsType[*jsonschema.ResourceExistsError](err); err != nil && !twice {
			return nil, fmt.Errorf("its reference %q: %w", imported.Name, err)
		}
	}
	if err := compiler.AddResource(location.String(), document); err != nil {
		return nil, err
	}
	return compiler.Compile(location.String())
}

type schema struct {
	title     string
	validator func() (*jsonschema.Schema, error)
}

func (s *schema) Append(frame []byte, value any) ([]byte, error) {
	validator, err := s.validator()
	if err != nil {
		return nil, fmt.Errorf("compile the JSON Schema: %w", err)
	}
	msg, err := codec.JSON{}.Encode(context.Background(), codec.Message{}, value)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(msg.Payload))
	if err == nil {
		err = validator.Validate(document)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return nil, mismatch(invalid)
	}
	return slices.Concat(frame, msg.Payload), err
}

// mismatch says where the first fault is. The library's own text would quote the payload.
func mismatch(invalid *jsonschema.ValidationError) error {
	for len(invalid.Causes) > 0 {
		invalid = invalid.Causes[0]
	}
	rule := strings.Join(invalid.ErrorKind.KeywordPath(), "/")
	if required, ok := invalid.ErrorKind.(*kind.Required); ok {
		rule += ": " + strings.Join(required.Missing, ", ")
	}
	return fmt.Errorf("the value at /%s breaks the JSON Schema's rule %q", strings.Join(invalid.InstanceLocation, "/"), rule)
}

func (s *schema) Decode(body []byte, into any) error {
	return codec.JSON{}.Decode(context.Background(), codec.Message{Payload: body}, into)
}

func (s *schema) TypeName([]byte) (string, error) { return s.title, nil }
