package pg

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pgerrcode"
)

// A database that is not in UTF-8 refuses some text, and recording a failure must not fail.
// So a [Tx] asks such a database about each string argument that is not ASCII, and sends
// one that it refuses with \u escapes, as JSON has them. A string always gets the same
// form, so it can still be looked up, but it is read back escaped.

// IsASCII reports whether s is the same bytes in every encoding that a database can have.
func IsASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func escape(s string) string {
	var out strings.Builder
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit < utf8.RuneSelf {
			out.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// textChecker is a connection that can be asked about text.
type textChecker interface {
	takesAllText(ctx context.Context) (bool, error)
	inTransaction() bool
	exec(ctx context.Context, sql string, args ...any) error
}

// fitText escapes the statements' string and []string arguments that the database refuses.
func fitText(ctx context.Context, conn textChecker, statements ...*Statement) error {
	for _, s := range statements {
		if !slices.ContainsFunc(s.Args, beyondASCII) {
			continue
		}
		if all, err := conn.takesAllText(ctx); all || err != nil {
			return err
		}
		s.Args = slices.Clone(s.Args)
		for i, arg := range s.Args {
			var err error
			switch arg := arg.(type) {
			case string:
				s.Args[i], err = fitString(ctx, conn, arg)
			case []string:
				s.Args[i], err = fitStrings(ctx, conn, arg)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func beyondASCII(arg any) bool {
	switch arg := arg.(type) {
	case string:
		return !IsASCII(arg)
	case []string:
		return slices.ContainsFunc(arg, func(s string) bool { return !IsASCII(s) })
	}
	return false
}

func fitStrings(ctx context.Context, conn textChecker, texts []string) (fitted []string, err error) {
	fitted = slices.Clone(texts)
	for i, s := range texts {
		if fitted[i], err = fitString(ctx, conn, s); err != nil {
			return nil, err
		}
	}
	return fitted, nil
}

func fitString(ctx context.Context, conn textChecker, s string) (string, error) {
	if IsASCII(s) {
		return s, nil
	}
	savepoint := conn.inTransaction()
	if savepoint {
		if err := conn.exec(ctx, "SAVEPOINT millrace_text"); err != nil {
			return "", err
		}
	}
	err := conn.exec(ctx, "SELECT WHERE $1::text = ''", s)
	if state := State(err); state == pgerrcode.UntranslatableCharacter || state == pgerrcode.CharacterNotInRepertoire {
		s, err = escape(s), nil
	}
	if err == nil && savepoint {
		err = conn.exec(ctx, "ROLLBACK TO millrace_text; RELEASE millrace_text")
	}
	return s, err
}

// takesAllText knows that pgx, unless told otherwise, has the server convert nothing. An
// encoding of one byte to a character then takes any bytes.
func (t *pgxTx) takesAllText(context.Context) (bool, error) {
	conn := t.conn.PgConn()
	server := conn.ParameterStatus("server_encoding")
	multibyte := strings.HasPrefix(server, "EUC") || server == "MULE_INTERNAL"
	return server == "UTF8" || server == conn.ParameterStatus("client_encoding") && !multibyte, nil
}

func (t *pgxTx) inTransaction() bool { return t.conn.PgConn().TxStatus() != 'I' }

func (t *pgxTx) exec(ctx context.Context, sql string, args ...any) error {
	_, err := t.conn.Exec(ctx, sql, args...)
	return err
}

func (t *stdTx) takesAllText(ctx context.Context) (all bool, err error) {
	if t.utf8.Load() {
		return true, nil
	}
	err = t.runner().QueryRowContext(ctx, "SELECT getdatabaseencoding() = 'UTF8'").Scan(&all)
	t.utf8.Store(all)
	return all, err
}

func (t *stdTx) inTransaction() bool { return t.tx != nil }

func (t *stdTx) exec(ctx context.Context, sql string, args ...any) error {
	_, err := t.runner().ExecContext(ctx, sql, args...)
	return err
}
