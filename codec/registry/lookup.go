package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-go/millrace/codec"
)

// schemaID is how a record names its schema: by a GUID if it has one, and else by a number.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string { return cmp.Or(id.guid, strconv.Itoa(id.number)) }

// destination is the values or the keys of a topic.
type destination struct {
	topic string
	key   bool
}

type writer struct {
	frame  []byte
	schema Schema
}

// findReader returns nil for a schema of another format, so that this is remembered too.
func (c *Codec) findReader(ctx context.Context, id schemaID) (Schema, error) {
	var found sr.SubjectSchema
	var err error
	if id.guid != "" {
		found, err = c.client.SchemaByGUID(ctx, id.guid)
	} else {
		found.Schema, err = c.client.SchemaByID(ctx, id.number)
	}
	if err != nil {
		return nil, callFailed("fetch schema "+id.String(), err)
	}
	if found.Type != c.format.Type() {
		return nil, nil
	}
	return c.compile(ctx, id, found.Schema)
}

func (c *Codec) findWriter(ctx context.Context, to destination) (writer, error) {
	subject := c.subject(to)
	found := sr.SubjectSchema{Schema: sr.Schema{Schema: c.cfg.Schema, Type: c.format.Type(), References: c.cfg.References}}
	var err error
	switch {
	case c.cfg.Schema == "":
		const latest = -1
		found, err = c.client.SchemaByVersion(ctx, subject, latest)
	case c.cfg.Register:
		found.ID, err = c.client.RegisterSchema(ctx, subject, found.Schema, -1, -1)
	default:
		found, err = c.client.LookupSchema(ctx, subject, found.Schema)
	}
	if err != nil {
		return writer{}, callFailed(fmt.Sprintf("find the schema's id in subject %q", subject), err)
	}
	if found.Type != c.format.Type() {
		return writer{}, fmt.Errorf("registry: the latest schema of subject %q is %v, and not %v", subject, found.Type, c.format.Type())
	}
	schema, err := c.compile(ctx, schemaID{number: found.ID}, found.Schema)
	if err != nil {
		return writer{}, err
	}
	frame, err := new(sr.ConfluentHeader).AppendEncode(nil, found.ID, nil)
	return writer{slices.Clip(frame), schema}, err
}

func (c *Codec) subject(to destination) string {
	switch {
	case c.cfg.Subject != nil:
		return c.cfg.Subject(to.topic, to.key)
	case to.key:
		return to.topic + "-key"
	}
	return to.topic + "-value"
}

func (c *Codec) compile(ctx context.Context, id schemaID, schema sr.Schema) (Schema, error) {
	written, err := c.source(ctx, schema.Schema, schema.References)
	if err != nil {
		return nil, err
	}
	own, err := c.source(ctx, c.cfg.Schema, c.cfg.References)
	if err != nil {
		return nil, err
	}
	compiled, err := c.format.Compile(written, own)
	if err != nil {
		return nil, fmt.Errorf("registry: schema %v: %w", id, err)
	}
	return compiled, nil
}

func (c *Codec) source(ctx context.Context, text string, references []sr.SchemaReference) (Source, error) {
	source := Source{Text: text}
	if c.format.Type() == sr.TypeProtobuf {
		return source, nil // generated code has its imports in it
	}
	err := c.fetchImports(ctx, references, map[sr.SchemaReference]bool{}, &source.Imports)
	return source, err
}

const maxImports = 1000

// fetchImports appends each reference that is not yet seen, after those that it needs.
func (c *Codec) fetchImports(ctx context.Context, references []sr.SchemaReference, seen map[sr.SchemaReference]bool, imports *[]Import) error {
	for _, ref := range references {
		if seen[ref] {
			continue
		}
		seen[ref] = true
		if len(seen) > maxImports {
			return fmt.Errorf("registry: the schema refers to more than %d others", maxImports)
		}
		found, err := c.client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
		if err != nil {
			return callFailed(fmt.Sprintf("fetch version %d of subject %q", ref.Version, ref.Subject), err)
		}
		if err := c.fetchImports(ctx, found.References, seen, imports); err != nil {
			return err
		}
		*imports = append(*imports, Import{ref.Name, found.Schema.Schema})
	}
	return nil
}

// callFailed makes every failure of the registry temporary. Even "not found" may come from
// a replica that is behind, or from a wrong address.
func callFailed(task string, err error) error {
	if response, ok := errors.AsType[*sr.ResponseError](err); ok {
		task += ": status " + strconv.Itoa(response.StatusCode)
	}
	return codec.Temporary(fmt.Errorf("registry: %s: %.500w", task, err))
}
