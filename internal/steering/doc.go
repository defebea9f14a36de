// Package steering holds only tests: of seeing and steering handlers that run on several
// instances, through the subscribers, the engine and package admin together.
package steering
