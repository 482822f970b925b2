// Package config loads a ferry/ directory into a [Config], in which every value knows its file and line.
//
// [Load] parses each file into nodes (parse.go), decodes those into the structs of spec.go (decode.go), and checks
// them against each other to build the model (flows.go, targets.go, connections.go). To add a key, add a field in
// spec.go and in the model, and to hash.go if it affects the data. [Schemas] and [Reference] are generated from
// spec.go. secrets.go keeps passwords out of the lines that errors quote.
package config

import (
	"encoding/json"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Config is a whole directory, with defaults filled in and names checked against each other.
type Config struct {
	Dir         string
	Name        string
	Params      []Param
	Connections []Connection
	Runtime     Runtime
	Flows       []*Flow
	LeaveBehind []Name
	Carries     []Carry
}

// Name is a word from the config with its place.
type Name struct {
	Value string
	At    diag.Position
}

// Param is a typed value that expressions read as $param.name.
type Param struct {
	Name Name
	// Kind follows from the default: boolean, bigint, numeric or text. Value is its text.
	Kind  core.Kind
	Value string
}

// Connection is an entry of `connections:`.
type Connection struct {
	Name Name
	Type Name
	// Options are the connector's keys as a JSON object, after substitution.
	Options json.RawMessage

	entry      *node
	unresolved [][]string     // the paths of the options that Load reported
	written    any            // the options as the hash covers them
	lacks      registry.Roles // the roles that the connector does not have
}

// OnError is what a rejected record does to a run.
type OnError string

// The error policies.
const (
	Fail       OnError = "fail"
	DeadLetter OnError = "dead_letter"
)

// FileBackend is the state backend that needs no connection.
const FileBackend = "file"

// Runtime is the run-wide settings.
type Runtime struct {
	State State
	// Workers is 0 for auto.
	Workers      int
	MemoryBudget int64
	// BatchRows is the most records in a batch.
	BatchRows int
	// Lease is how long a process may be silent before another may take its run over.
	Lease time.Duration
	// Source applies to each connection that is read, and Connections to the one named.
	Source      Limits
	Connections map[string]Limits
}

// State says where progress is kept.
type State struct {
	Backend    Name
	Connection Name
	// Path is the file backend's file, made absolute; empty for the default.
	Path string
}

// Limits throttle a connection. Zero means no cap.
type Limits struct {
	MaxConnections   int
	MaxConnectionsAt diag.Position
	RowsPerSec       int
}

// Flow is an entry of `flows:`.
type Flow struct {
	Name Name
	// From has the main source first, then the joins.
	From      []From
	Sink      Name
	Mode      core.Mode
	ModeAt    diag.Position // the flow's name if `mode:` is not written
	Where     *Expr
	DependsOn []Name
	// To is in the order written, except that a parent comes before its children.
	To     []*Target
	Expect []Expectation

	// These are the flow's own, or else the runtime's.
	OnError       OnError
	MaxErrors     int64
	PartitionRows int64
	PushDown      bool
}

// From is an entity that a flow reads.
type From struct {
	Connection string
	// Entity is all that follows the first dot, as the connector's Discover takes it.
	Entity string
	At     diag.Position
	// As may be empty only for the main source.
	As   Name
	Join *Join // nil for the main source
	// Fields are those that `fields:` declares.
	Fields []Field
}

// Field declares the type of a document's field, whose Path has dots between its names.
type Field struct{ Path, Type Name }

// Join is a left join to the main source or to an earlier join.
type Join struct {
	Many bool
	Keys []JoinKey
	// Per, if set, is the target whose elements are joined. Bare names in the keys are then an element's.
	Per Name
}

// JoinKey equates a field of the joined entity with an expression over what comes before it.
type JoinKey struct {
	Field Name
	Value *Expr
}

// Target is an entry of `to:`.
type Target struct {
	Name   Name
	Key    []Name
	Parent Name // empty if there is none
	Unnest *Expr
	Where  *Expr
	Dedupe *Dedupe
	// Shared means that another flow writes it too.
	Shared bool
	// Operation is empty unless it is written, which only a target in an API allows.
	Operation Name
	// Columns is in the order written. `columns: "*"` is one column with Star set.
	Columns []Column

	Recurse *Expr
	// Unique and Indexes are lists of columns, none of them empty.
	Unique, Indexes [][]Name
}

// Column is an entry of `columns:`. Exactly one of Expr, Star, Nest and Document is set.
type Column struct {
	Name Name
	Expr *Expr
	Star *Star
	Nest *Nest
	// Document has the fields of a subdocument.
	Document []Column
	// OrDefault means that a null takes the default of the column that the target has.
	OrDefault bool
	// Omitted marks a column that only another flow into the target names. It has its default, or else null.
	Omitted bool
	// Type is as written, such as numeric(6,2); empty if it is not.
	Type     Name
	Nullable *bool
	// References names the target whose key the column holds. OnOrphan is empty unless it is written.
	References, OnOrphan Name
}

// Star stands for the fields that no other column of the target is named after.
type Star struct {
	Except []Name
}

// Nest gathers the rows of a `many` join into an array: of documents with Columns, or of the values of Expr.
type Nest struct {
	Alias   Name
	Where   *Expr
	OrderBy []*Expr // each may end in asc or desc, and nulls first or last
	Columns []Column
	Expr    *Expr
}

// Expectation is an entry of `expect:`.
type Expectation struct {
	Name Name
	Expr *Expr
}

// Expr is the text of an expression.
type Expr struct {
	Text string
	// Locate maps a range of bytes in Text to its place in the file, through any quoting or folding.
	Locate func(start, end int) diag.Position
}
