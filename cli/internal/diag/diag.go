// Package diag is how ferry tells users what is wrong, and keeps secrets out of what it prints.
//
// To report a problem, call [New] with one of the codes in codes_*.go. A [List] of them is an error, and [Explain]
// makes one from any other error. [Then] adds the command to type next. A [Printer] shows them as text, with the
// config's line, or as JSON.
//
// All output passes through a [Redactor], which masks secrets however they are escaped, and then through
// [Printable] or [PrintableJSON], which escape control characters.
package diag

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Severity is "error" or "warning".
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Code is a diagnostic's stable name: F and four digits for an error, W for a warning.
// Each is a constant in a codes file of this package, and has a row in docs/diagnostics.md.
type Code string

// Position is a place in a config file. The zero value is no place.
type Position struct {
	File string `json:"file"`
	// Line and Column count from 1, in characters.
	Line   int `json:"line"`
	Column int `json:"column"`
	// Path is the field's path, such as flows[0].to.orders.key.
	Path string `json:"path"`
	// Width is how many characters the carets cover.
	Width int `json:"-"`
}

// Diagnostic is one error or warning.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	Message  string   `json:"message"`
	Position
	Help string `json:"help"`
	// Next, if set, has the words of the command to type next, where that is not the usual one for the code.
	Next string `json:"-"`
}

// New makes a diagnostic whose severity follows from its code.
func New(code Code, at Position, format string, args ...any) Diagnostic {
	severity := Error
	if strings.HasPrefix(string(code), "W") {
		severity = Warning
	}
	return Diagnostic{Severity: severity, Code: code, Message: fmt.Sprintf(format, args...), Position: at}
}

// WithHelp returns d with advice.
func (d Diagnostic) WithHelp(format string, args ...any) Diagnostic {
	d.Help = fmt.Sprintf(format, args...)
	return d
}

// Suggesting returns d with the candidate nearest to name as its help, if one is near enough.
func (d Diagnostic) Suggesting(name string, candidates []string) Diagnostic {
	if best := Nearest(name, candidates); best != "" {
		return d.WithHelp("did you mean `%s`?", best)
	}
	return d
}

// Nearest returns the candidate that name is most likely a misspelling of, or "".
func Nearest(name string, candidates []string) string {
	best, bestDistance := "", max(2, len(name)/3)+1
	for _, candidate := range candidates {
		distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate))
		if distance < bestDistance && distance < len(candidate) && candidate != name {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// List is diagnostics in the order found. It is an error when it has to travel as one.
type List []Diagnostic

// Add appends to the list.
func (l *List) Add(diagnostics ...Diagnostic) { *l = append(*l, diagnostics...) }

// Rewritten returns a copy of the list whose messages and help have gone through rewrite.
func (l List) Rewritten(rewrite func(string) string) List {
	l = slices.Clone(l)
	for i := range l {
		l[i].Message, l[i].Help = rewrite(l[i].Message), rewrite(l[i].Help)
	}
	return l
}

// Has reports whether any diagnostic has the code.
func (l List) Has(code Code) bool {
	return slices.ContainsFunc(l, func(d Diagnostic) bool { return d.Code == code })
}

// HasErrors reports whether the list holds more than warnings.
func (l List) HasErrors() bool {
	return slices.ContainsFunc(l, func(d Diagnostic) bool { return d.Severity == Error })
}

func (l List) Error() string {
	messages := make([]string, len(l))
	for i, d := range l {
		messages[i] = d.Message
	}
	return strings.Join(messages, "; ")
}
