package diag

import (
	"strings"
)

// Advised is a failure that knows which command to type next.
type Advised struct {
	error
	// Next are that command's words, without the binary's name and the flags of every command.
	Next []string
}

func (a Advised) Unwrap() error { return a.error }

// Then adds the next command to an error. A nil err stays nil.
func Then(err error, next ...string) error {
	if err == nil {
		return nil
	}
	return Advised{err, next}
}

// NeedsNewRun reports whether the only advice for an error is to start a new run.
func (d Diagnostic) NeedsNewRun() bool {
	return d.Severity == Error && strings.HasPrefix(d.Help, "start a new run")
}

// NotWritten is the failure to write a file.
func NotWritten(what string, err error) List {
	return List{New(FileNotWritten, Position{}, "could not write %s: %v", what, err)}
}

// Err is the list as an error, or nil if it holds only warnings.
func (l List) Err() error {
	if l.HasErrors() {
		return l
	}
	return nil
}
