package main

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/internal/pg"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitTrouble = 3
)

// errTrouble ends a command that has done its work and has printed the problems it found.
var errTrouble = errors.New("there is a problem")

// usageError is a mistake in the flags or the environment, which running the
// command again will not mend.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Errors quote bad values, and a database URL can land in the wrong flag. A password
// parameter goes first, since an @ in it would pass for the end of the credentials.
var secret = regexp.MustCompile(`(?i)(://[^:]*:).*password\s*=.*|(://[^:]*:).*(@)|(password\s*=).*`)

// report prints the error of a command, if any, and returns the exit code.
func report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if errors.Is(err, errTrouble) {
		return exitTrouble
	}
	if pg.RefusedParameter(err) {
		err = usagef("%w; correct or remove that parameter of the database URL (Millrace's schema is set by --schema)", err)
	}
	cmd.PrintErrln("Error:", secret.ReplaceAllString(err.Error(), "${1}${2}${4}xxxxx${3}"))
	// The root command fails only when it is given an unknown command.
	if errors.As(err, &usageError{}) || !cmd.HasParent() {
		cmd.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailure
}
