package core

import (
	"encoding/json"
	"errors"
)

// PartitionID names one partition of one run.
type PartitionID struct {
	Run   string `json:"run"`
	Flow  string `json:"flow"`
	Index int    `json:"index"`
}

// Lease is the right to commit a partition. Each lease of a partition has a higher epoch than
// the last, and only the highest can record it as done.
type Lease struct {
	PartitionID
	Epoch int64 `json:"epoch"`
}

// ErrStaleLease means that another lease or owner has taken over. Nothing may be committed.
var ErrStaleLease = errors.New("the lease was superseded")

// WriteSummary accounts for a partition: Read = Written + Filtered + Rejected, in records.
// A sink stores it as JSON or passes it to the ledger, and need not look inside.
type WriteSummary struct {
	Read     int64 `json:"read"`
	Written  int64 `json:"written"`
	Filtered int64 `json:"filtered"`
	Rejected int64 `json:"rejected"`
	// Targets has an entry for each of the flow's targets.
	Targets []TargetSummary `json:"targets"`
	// Joined counts, by alias, the rows of each `many` join that the records matched.
	Joined map[string]int64 `json:"joined,omitempty"`
	// Adjusted counts the rows that were merged or skipped and the references that were set to null, by kind.
	Adjusted map[string]int64 `json:"adjusted,omitempty"`
	// Moved means that the read ended in [ErrMoved], so the flow's targets may lack some records.
	Moved bool `json:"moved,omitempty"`
	// Snapshot is the ID of the snapshot that the records were read in, if any.
	Snapshot   string      `json:"snapshot,omitempty"`
	Rejections []Rejection `json:"rejections,omitempty"`
}

// TargetSummary is the rows written to one target, and the sum of their hashes.
type TargetSummary struct {
	Rows   int64     `json:"rows"`
	Digest [2]uint64 `json:"digest"`
}

// Rejection is a record that landed in no target: a dead letter. Its text is valid UTF-8 with no NUL.
type Rejection struct {
	// Key is the record's source key, as JSON. If the entity has no key, the fields that the flow
	// reads stand for it.
	Key    string          `json:"key"`
	Target string          `json:"target,omitempty"`
	Column string          `json:"column,omitempty"`
	Cause  string          `json:"cause"`
	Record json.RawMessage `json:"record,omitempty"`
	// KeptIn says where in the work directory Record is, if it was left out because the flow may be masking it.
	// Cause is then encrypted, and so is Key unless the flow copies it.
	KeptIn string `json:"kept_in,omitempty"`
	// Duplicate is set if the record was refused for a key that another row held.
	Duplicate *DuplicateKey `json:"duplicate,omitempty"`
}

// DuplicateKey is a value of a target's unique key, as JSON: an array if it has several columns.
type DuplicateKey struct {
	Columns []string `json:"columns"`
	Value   string   `json:"value"`
}
