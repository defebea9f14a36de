package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// maxLineBytes fits the largest event with each of its bytes escaped.
const maxLineBytes = 8 << 20

// Read returns the events of a file, or of the archive files that are under a directory now, in
// the order of the log. An event that was archived twice comes once. The sequence can be used again.
func Read(path string) (iter.Seq2[Event, error], error) {
	files, err := list(path)
	if err != nil {
		return nil, err
	}
	return func(yield func(Event, error) bool) {
		// An event that was archived twice is in the next file too, so the latest few pages are remembered.
		var recent, older map[identity]bool
		for _, file := range files {
			for e, err := range readFile(file) {
				if err != nil {
					yield(Event{}, fmt.Errorf("read %s: %w", file, err))
					return
				}
				id := identity{e.Seq, e.ID}
				if recent[id] || older[id] {
					continue
				}
				if recent == nil || len(recent) == 2*eventlog.PageRows {
					recent, older = map[identity]bool{}, recent
				}
				recent[id] = true
				if !yield(e, nil) {
					return
				}
			}
		}
	}, nil
}

type identity struct {
	seq int64
	id  string
}

func list(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a file or a directory; save it as a file, since it is read twice", path)
		}
		return []string{path}, nil
	}
	var files []string
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		if !entry.IsDir() && !hidden && strings.HasSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".jsonl") {
			files = append(files, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s has no %s or .jsonl file", path, suffix)
	}
	slices.SortStableFunc(files, func(a, b string) int { return cmp.Compare(filepath.Base(a), filepath.Base(b)) })
	return files, err
}

func readFile(path string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		file, err := os.Open(path) //nolint:gosec // the caller names the archive
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer file.Close()
		text, err := decode(file)
		if err != nil {
			yield(Event{}, err)
			return
		}
		lines := bufio.NewScanner(text)
		lines.Buffer(nil, maxLineBytes)
		number := 1
		for ; lines.Scan() && lines.Err() == nil; number++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			var e Event
			if err := e.UnmarshalJSON(lines.Bytes()); err != nil {
				yield(Event{}, fmt.Errorf("line %d is not an archived event: %w", number, err))
				return
			}
			if !yield(e, nil) {
				return
			}
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(Event{}, fmt.Errorf("line %d is over the limit of %d bytes", number, maxLineBytes))
		case err != nil:
			yield(Event{}, fmt.Errorf("the file is damaged or cut short: %w", err))
		}
	}
}

// decode unpacks a file if it is compressed, and follows a byte order mark.
func decode(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(file)
	var text io.Reader = buffered
	magic, _ := buffered.Peek(2) // a shorter file is not compressed
	if string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("the file is damaged or cut short: %w", err)
		}
		text = unzipped
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}
