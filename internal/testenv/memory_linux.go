package testenv

import (
	"os"
	"syscall"
)

// UseMemory puts the temporary files of this process and its children in memory, unless TMPDIR
// is set or there is little room. On a disk, PostgreSQL takes twice the CPU time to make and drop a schema.
func UseMemory() {
	const (
		dir      = "/dev/shm"
		needed   = 4 << 30
		writable = 2 // W_OK
	)
	var fs syscall.Statfs_t
	if os.Getenv("TMPDIR") != "" || syscall.Access(dir, writable) != nil || syscall.Statfs(dir, &fs) != nil {
		return
	}
	if fs.Bavail*uint64(fs.Bsize) >= needed {
		_ = os.Setenv("TMPDIR", dir) // fails only on a bad name
	}
}
