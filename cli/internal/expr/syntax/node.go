// Package syntax parses expressions and type names. It knows no schema and no function.
package syntax

import (
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// The limits on an expression.
const (
	MaxBytes = 64 << 10
	MaxDepth = 500
)

// Form is what a [Node] is.
type Form int

// The forms, with the fields that each uses besides Args.
const (
	Number   Form = iota // Text
	String               // Text
	Bool                 // Text is true or false
	Null                 //
	Name                 // Steps, and Text if it starts with a name such as $parent
	Access               // Steps into Args[0]
	Operator             // Text, in lower case; `a not like b` is `not` of `like`
	Call                 // Text, in lower case; `count(*)` has no Args
	Cast                 // Type
	TryCast              // Type
	Case                 // Args are conditions and results in turn, then the else
	Switch               // `case x when`: Args are x, then as in Case
)

// Span is a range of bytes in an expression's text.
type Span struct{ Start, End int }

// Node is an expression or a part of one.
type Node struct {
	Form Form
	Span
	Text  string
	Args  []*Node
	Steps []Step
	Type  core.Type

	depth int
}

// Step is `.name` or, if Indexed, `[index]`.
type Step struct {
	Name    string
	Index   int
	Indexed bool
}

// Order is how an expression of `order_by:` sorts.
type Order struct{ Descending, NullsFirst bool }

// Error is a fault at a place in the text.
type Error struct {
	diag.Diagnostic
	Span Span
}

func (e *Error) Error() string { return e.Message }

// Errorf returns a fault at a place.
func Errorf(code diag.Code, at Span, format string, args ...any) *Error {
	return &Error{Diagnostic: diag.New(code, diag.Position{}, format, args...), Span: at}
}

// Helpf gives e advice, and returns it.
func (e *Error) Helpf(format string, args ...any) *Error {
	e.Help = fmt.Sprintf(format, args...)
	return e
}

// Suggest gives e the candidate nearest to name as its help, if one is near enough, and returns it.
func (e *Error) Suggest(name string, candidates []string) *Error {
	e.Diagnostic = e.Suggesting(name, candidates)
	return e
}

// Catch stops a panic with an *Error and passes that to handle. It must be deferred.
func Catch(handle func(*Error)) {
	switch fault := recover().(type) {
	case nil:
	case *Error:
		handle(fault)
	default:
		panic(fault)
	}
}
