package engine

import (
	"reflect"
	"sync/atomic"
)

// Caller identifies a user's function for when it is called outside a router, which gives it no name.
type Caller struct {
	name string
	// code is the same for all closures of one function literal.
	code uintptr
}

// CallerOf returns the caller of a function, with the name that its user has given it, if any.
func CallerOf(name string, fn any) Caller { return Caller{name, reflect.ValueOf(fn).Pointer()} }

// For sets whose work it is, and returns it.
func (w *Work) For(caller Caller) *Work {
	w.caller = caller
	return w
}

// unnamed is the first function that has been called under the name "".
type unnamed struct {
	code   atomic.Uintptr
	logged atomic.Bool
}

// nameOutsideRouter returns the name of a caller, and says once if two share the name "".
func (e *Engine) nameOutsideRouter(caller Caller) string {
	if caller.name != "" || e.unnamed.code.Load() == caller.code {
		return caller.name
	}
	e.unnamed.code.CompareAndSwap(0, caller.code)
	if e.unnamed.code.Load() != caller.code && !e.unnamed.logged.Swap(true) {
		e.Consumer.Log.Error(`two handlers are called outside a router, where both have the name "", so an event that one has handled ` +
			`never reaches the other; give each a name with middleware.Named`)
	}
	return ""
}
