package devstack

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// Parallel tests wait for one download instead of each making their own.
var downloading sync.Mutex

// cached returns a directory in the user's cache, which fetch fills on first
// use. The directory appears whole or not at all, so processes may race for it.
func cached(ctx context.Context, name string, fetch func(ctx context.Context, dir, scratch string) error) (string, error) {
	downloading.Lock()
	defer downloading.Unlock()
	root, err := cacheRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	fmt.Fprintf(os.Stderr, "Downloading %s into %s, once.\n", name, root)
	scratch, err := os.MkdirTemp(root, "partial-")
	if err != nil {
		return "", fmt.Errorf("download %s: %w", name, err)
	}
	defer os.RemoveAll(scratch)
	fetched := filepath.Join(scratch, name)
	if err := fetch(ctx, fetched, scratch); err != nil {
		return "", fmt.Errorf("download %s: %w", name, err)
	}
	if err := os.Rename(fetched, dir); err != nil && !os.IsExist(err) {
		return "", fmt.Errorf("download %s: %w", name, err)
	}
	return dir, nil
}

func cacheRoot() (string, error) {
	base, err := os.UserCacheDir()
	if os.Geteuid() == 0 {
		base, err = "/var/cache", nil // root's home is closed to the user who runs PostgreSQL
	}
	root := filepath.Join(base, "millrace")
	if err == nil {
		err = os.MkdirAll(root, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("make a directory for downloads: %w", err)
	}
	return root, nil
}
