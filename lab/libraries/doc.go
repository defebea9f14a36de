// Package libraries tests Millrace with the query libraries, migration tools and payload
// libraries that teams bring, and times each codec beside its library.
package libraries

// The generated code is committed, so that the tests need no sqlc.
//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate --file sqlc/sqlc.yaml
