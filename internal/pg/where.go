package pg

import (
	"fmt"
	"strings"
)

// Where builds the conditions of a statement together with its arguments.
// The zero value matches every row.
type Where struct {
	// Args are the statement's arguments so far.
	Args       []any
	conditions []string
}

// Arg adds an argument and returns its placeholder, for use anywhere in the statement.
func (w *Where) Arg(value any) string {
	w.Args = append(w.Args, value)
	return fmt.Sprintf("$%d", len(w.Args))
}

// And adds a condition, in which each %s stands for the next of the arguments.
func (w *Where) And(condition string, args ...any) {
	placeholders := make([]any, len(args))
	for i, arg := range args {
		placeholders[i] = w.Arg(arg)
	}
	w.conditions = append(w.conditions, "("+fmt.Sprintf(condition, placeholders...)+")")
}

// AndIf is And for a field of a filter, which counts only if it is set.
func (w *Where) AndIf(set bool, condition string, args ...any) {
	if set {
		w.And(condition, args...)
	}
}

// SQL returns the conditions, without the word WHERE.
func (w *Where) SQL() string {
	if len(w.conditions) == 0 {
		return "true"
	}
	return strings.Join(w.conditions, " AND ")
}
