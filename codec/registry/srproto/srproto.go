// Package srproto is the codec for Protocol Buffers with Confluent Schema Registry.
package srproto

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	parser "github.com/emicklei/proto"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec/registry"
)

// New returns a codec for generated messages, declared as pointers: *pb.Order. cfg.Schema
// is the text of their .proto file, and one codec serves every message in it.
func New(client *sr.Client, cfg registry.Config) (*registry.Codec, error) {
	return registry.New(client, format{}, cfg)
}

type format struct{}

func (format) Type() sr.SchemaType { return sr.TypeProtobuf }

func (format) Compile(written, _ registry.Source) (registry.Schema, error) {
	file, err := parser.NewParser(strings.NewReader(written.Text)).Parse()
	if err != nil {
		return nil, err
	}
	var scope string
	for _, element := range file.Elements {
		if pkg, ok := element.(*parser.Package); ok {
			scope = pkg.Name + "."
		}
	}
	s := &schema{indexes: map[string][]byte{}, names: map[string]string{}}
	s.add(scope, nil, file.Elements)
	return s, nil
}

// schema knows each message of a file by its indexes, which lead from the top of the file
// to it. On the wire they are zigzag varints, after their count.
type schema struct {
	// indexes has the encoded indexes by full name, and names the reverse.
	indexes map[string][]byte
	names   map[string]string
}

// firstMessage is the short form of the indexes [0].
var firstMessage = []byte{0}

func (s *schema) add(scope string, parent []int, elements []parser.Visitee) {
	next := 0
	for _, element := range elements {
		m, ok := element.(*parser.Message)
		if !ok || m.IsExtend {
			continue
		}
		name, path := scope+m.Name, append(slices.Clone(parent), next)
		next++
		encoded := binary.AppendVarint(nil, int64(len(path)))
		for _, index := range path {
			encoded = binary.AppendVarint(encoded, int64(index))
		}
		s.names[string(encoded)] = name
		if bytes.Equal(encoded, []byte{2, 0}) {
			encoded = firstMessage
			s.names[string(encoded)] = name
		}
		s.indexes[name] = encoded
		s.add(name+".", path, m.Elements)
	}
}

// cut returns the name of the message in body, and its bytes.
func (s *schema) cut(body []byte) (name string, rest []byte, err error) {
	count, end := binary.Varint(body)
	for ; count > 0 && end > 0; count-- {
		_, size := binary.Varint(body[end:])
		if size <= 0 {
			return "", nil, errIndexes
		}
		end += size
	}
	name, known := s.names[string(body[:max(end, 0)])]
	if !known {
		return "", nil, errIndexes
	}
	return name, body[end:], nil
}

var errIndexes = errors.New("the record's message indexes lead to no message of its schema")

func (s *schema) Append(frame []byte, value any) ([]byte, error) {
	m, name, err := asMessage(value)
	if err != nil {
		return nil, err
	}
	indexes, known := s.indexes[name]
	if !known {
		return nil, fmt.Errorf("the subject's schema has no message %s", name)
	}
	// Size leaves its result in the message, so it is not worked out twice.
	out := make([]byte, 0, len(frame)+len(indexes)+proto.Size(m))
	out = append(append(out, frame...), indexes...)
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(out, m)
}

func (s *schema) Decode(body []byte, into any) error {
	m, wanted, err := asMessage(into)
	if err != nil {
		return err
	}
	name, rest, err := s.cut(body)
	if err != nil {
		return err
	}
	// Another message would often decode without an error. The package may differ, as it
	// does when a consumer keeps its own copy of the file.
	if name != wanted && shortName(name) != shortName(wanted) {
		return fmt.Errorf("the record holds a %s, and not a %s", name, wanted)
	}
	return proto.Unmarshal(rest, m)
}

func (s *schema) TypeName(body []byte) (string, error) {
	name, _, err := s.cut(body)
	return name, err
}

func shortName(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

func asMessage(value any) (m proto.Message, fullName string, err error) {
	m, ok := value.(proto.Message)
	if !ok {
		return nil, "", fmt.Errorf("%T is not a generated message", value)
	}
	reflected := m.ProtoReflect()
	if !reflected.IsValid() {
		return nil, "", fmt.Errorf("the %T is nil", value)
	}
	return m, string(reflected.Descriptor().FullName()), nil
}
