package cause

import "context"

type schemaKey struct{}

// WithSchema returns a context whose events go to a service's schema.
func WithSchema(ctx context.Context, schema string) context.Context {
	return context.WithValue(ctx, schemaKey{}, schema)
}

// Schema returns the schema of the service that ctx belongs to, or "".
func Schema(ctx context.Context) string {
	schema, _ := ctx.Value(schemaKey{}).(string)
	return schema
}
