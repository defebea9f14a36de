package connect

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-go/millrace/internal/setting"
)

// maxFileBytes is several times the size of a system's whole bundle of authorities.
const maxFileBytes = 4 << 20

// readText returns a file that is in UTF-8, or in UTF-16 with a byte order mark as PowerShell writes it.
// The error leaves out the path, since that may be the secret itself, given by mistake.
func readText(name, path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // the user names the file
	if err != nil {
		return nil, fmt.Errorf("%s must name a file: %w", name, errors.Unwrap(err))
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s must name a file that can be read: %w", name, err)
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s names a file of over %d MiB", name, maxFileBytes>>20)
	}
	return text, nil
}

// Secret says where a password is: in a file if Path is set, and otherwise in a variable.
// There is no flag for the password itself, since any user can list a process's arguments.
type Secret struct {
	Variable string
	// PathName is what errors call the setting that gave the Path.
	Path, PathName string
}

// Read returns the password, or "" if neither place is set. Spaces can be part of a password,
// so they are kept. Line ends, blank lines and a byte order mark come from an editor, and are not.
func (s Secret) Read() (string, error) {
	if s.Path == "" {
		password, err := cleanPassword(s.Variable, os.Getenv(s.Variable))
		if setting.Unquote(password) != setting.Trim(password) {
			return "", fmt.Errorf("%s begins and ends with a quote: remove the quotes, or if they are part of the password, use %s", s.Variable, s.PathName)
		}
		return password, err
	}
	text, err := readText(s.PathName, s.Path)
	if err != nil {
		return "", err
	}
	password, err := cleanPassword("the file of "+s.PathName, string(text))
	if err == nil && password == "" {
		return "", fmt.Errorf("the file of %s is empty", s.PathName)
	}
	return password, err
}

func cleanPassword(source, text string) (string, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", source)
	}
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return setting.Trim(line) == "" })
	switch len(lines) {
	case 0:
		return "", nil
	case 1:
		return strings.TrimPrefix(lines[0], "\uFEFF"), nil
	}
	return "", fmt.Errorf("%s has more than one line, and must hold only the password", source)
}
