// Package shoppb has the protobuf messages that tests and examples use.
package shoppb

import _ "embed" // for Schema

//go:generate protoc --go_out=. --go_opt=paths=source_relative shop.proto

// Schema is the text of shop.proto.
//
//go:embed shop.proto
var Schema string
