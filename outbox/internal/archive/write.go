package archive

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

const suffix = ".jsonl.gz"

// Write stores events as one file under dir, and returns once it is on disk. The name sorts by
// position in the log, and ends in a hash of the content, so no file replaces a different one.
func Write(dir string, events []Event) error {
	if len(events) == 0 {
		return nil
	}
	content, err := compress(events)
	if err != nil {
		return err
	}
	// dir itself is not created: if it is missing, a volume may have failed to mount.
	day := filepath.Join(dir, events[0].Time.UTC().Format(time.DateOnly))
	if err := os.Mkdir(day, 0o750); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	name := fmt.Sprintf("%019d-%.8x%s", events[0].Seq, sha256.Sum256(content), suffix)
	if err := writeWhole(filepath.Join(day, name), content); err != nil {
		return err
	}
	return errors.Join(syncDirectory(day), syncDirectory(dir))
}

func compress(events []Event) ([]byte, error) {
	var content bytes.Buffer
	zipped := gzip.NewWriter(&content)
	for _, e := range events {
		text, err := e.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("event %q: %w", e.ID, err)
		}
		_, _ = zipped.Write(append(text, '\n')) // Close reports any failure
	}
	err := zipped.Close()
	return content.Bytes(), err
}

// writeWhole gives the file its name only once all of it is on disk.
func writeWhole(path string, content []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync one
		return nil
	}
	dir, err := os.Open(path) //nolint:gosec // the caller names the archive
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
