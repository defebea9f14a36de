//go:build !linux

package testenv

// UseMemory does nothing: only Linux has a file system in memory at a known path.
func UseMemory() {}
