package core

import (
	"errors"
	"strings"
)

// ErrorKind tells the engine what to do about an error. A connector gives each error its kind once, with
// [Classify]. The kind survives any wrapping with %w.
type ErrorKind int

const (
	// Permanent fails the partition or step with no retry. An error that was never classified is permanent.
	Permanent ErrorKind = iota
	// Transient repeats the partition or step, with backoff, a bounded number of times.
	Transient
	// BadRecord means that the sink refused some row for its values. The engine redoes the
	// partition as a careful [Attempt] to find and reject the record.
	BadRecord
	// OutcomeUnknown means that a commit may have happened. The engine finds out before it repeats.
	OutcomeUnknown
	// Unreachable means that no connection could be made. Before a run has begun it ends the
	// command with exit 5; during one it counts as transient.
	Unreachable
	// Denied means that the server refused the login. It is never retried.
	Denied
)

// ErrTooManyConnections is returned, wrapped in an [Unreachable] error, when a server has no more
// connections to give. The engine then has idle ones closed, and goes on with fewer workers.
var ErrTooManyConnections = errors.New("the server allows no more connections")

type classified struct {
	error
	kind ErrorKind
}

func (c classified) Unwrap() error { return c.error }

// Classify gives err a kind and keeps it as the cause. A nil err stays nil.
func Classify(kind ErrorKind, err error) error {
	if err == nil {
		return nil
	}
	return classified{err, kind}
}

// KindOf returns the outermost kind given to err.
func KindOf(err error) ErrorKind {
	if c, ok := errors.AsType[classified](err); ok {
		return c.kind
	}
	if _, ok := errors.AsType[*RowError](err); ok {
		return BadRecord
	}
	return Permanent
}

// RowError is a [BadRecord] error: the system would not store some row. It says as much as the sink knows of the
// target and the column. The engine finds the row by repeating the write in halves.
type RowError struct {
	Target string
	Column string // empty if unknown
	// Duplicate names the columns of the unique key that another row already holds, if that is the cause.
	Duplicate []string
	Err       error
}

func (e *RowError) Error() string { return e.Err.Error() }
func (e *RowError) Unwrap() error { return e.Err }

// Problem is something about an entity or a target that the user must know or mend.
type Problem struct {
	// Subject is the entity's or target's name as the engine gave it; empty for the whole connection.
	Subject string `json:"subject,omitempty"`
	Column  string `json:"column,omitempty"`
	Message string `json:"message"`
	Help    string `json:"help,omitempty"`
	// Candidates are names that exist, when Subject or Column does not. The engine suggests the nearest.
	Candidates []string `json:"-"`
	// Members is the path from Column to the struct member that a warning is about, if it is about one.
	Members []string `json:"-"`
	// MostDigits, if set, limits a warning to numbers of more significant digits than that. The engine drops the warning
	// if the flow can give none.
	MostDigits int `json:"-"`
	// Kind is for a warning, and may be empty.
	Kind WarningKind `json:"kind,omitempty"`
}

// Refusal is an error that lists every reason why a plan or a command can't go ahead, such as a missing table. The
// engine shows each at its place in the config, and exits 4, or 8 on resume.
//
// It is about the work as a whole. For single rows that a sink can't store, see [RowError], [Refused] and
// [RefusedRows].
type Refusal []Problem

func (r Refusal) Error() string {
	messages := make([]string, len(r))
	for i, problem := range r {
		messages[i] = problem.Message
	}
	return strings.Join(messages, "; ")
}
