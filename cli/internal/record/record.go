// Package record deals with single records and rows, and above all with rejected ones.
//
//   - To name a record in a message or a dead letter, use [Key] and [DeadLetter]. To spell or compare some columns of a target's
//     row, use [Columns].
//   - To take records out of a shaped result, use [Reject]. [Screen] does so for the records that must not reach the sink.
//   - To group rejections for a report, use [Causes].
package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

const (
	longestKey    = 500
	longestCause  = 2000
	largestRecord = 1 << 20
)

// Key returns the name of a record of a source batch: its key as JSON, shortened if it is long. Two records have the same name
// only if they have the same key. Dead letters store this name, and are matched with their records by it.
func Key(program *shape.Program, source core.Batch, row int) string {
	return string(Name(program.AppendKey(make([]byte, 0, 64), source, row)))
}

// Name is [Key] for bytes that [shape.Program.AppendKey] gave. It returns the same slice, unless the key is too long or is not
// text that a database can store.
func Name(key []byte) []byte {
	if len(key) <= longestKey && utf8.Valid(key) && bytes.IndexByte(key, 0) < 0 {
		return key
	}
	return []byte(storable(clip(key, longestKey)))
}

// clip shortens long text, keeping a hash of the whole so that different texts stay different.
func clip(text []byte, longest int) string {
	if len(text) <= longest {
		return string(text)
	}
	return fmt.Sprintf("%s… (%d bytes, %x)", strings.ToValidUTF8(string(text[:longest]), ""), len(text), xxh3.Hash128(text).Bytes())
}

// DeadLetter describes a rejected record as it is stored and shown.
func DeadLetter(program *shape.Program, source core.Batch, reject shape.Reject, redactor *diag.Redactor) core.Rejection {
	row, whole := int(reject.Record), reject.Raw
	if whole == nil {
		whole = program.AppendRecord(nil, source, row)
	}
	return core.Rejection{
		Key:    Key(program, source, row),
		Target: reject.Target,
		Column: storable(reject.Column),
		Cause:  Cause(reject.Err, redactor),
		Record: Abridge(whole, largestRecord),
	}
}

// Whole returns all that was read of a record, as JSON, in the form that a dead letter stores.
func Whole(program *shape.Program, source core.Batch, row int) json.RawMessage {
	for _, fault := range source.Faults {
		if fault.Row == row && fault.Record != nil {
			return Abridge(fault.Record, largestRecord)
		}
	}
	return Abridge(program.AppendRecord(nil, source, row), largestRecord)
}

// Abridge returns a record as valid JSON. One that is too long or is not valid becomes a JSON string of its start.
func Abridge(whole json.RawMessage, longest int) json.RawMessage {
	if len(whole) <= longest && utf8.Valid(whole) && json.Valid(whole) {
		return whole
	}
	return core.AppendJSONString(nil, []byte(storable(clip(whole, longest))))
}

// Cause is an error's text as it is stored.
func Cause(err error, redactor *diag.Redactor) string {
	return storable(clip([]byte(redactor.String(err.Error())), longestCause))
}

// HasCause reports whether a redacted message quotes a cause that was stored, and perhaps cut short, by [Cause].
func HasCause(message, cause string) bool {
	const sureToBeKept = longestCause - utf8.UTFMax
	return strings.Contains(storable(message), cause[:min(len(cause), sureToBeKept)])
}

func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", `\x00`)
}

// Describe says in a sentence which record was rejected, where and why.
func Describe(flow string, letter core.Rejection) string {
	return fmt.Sprintf("flow `%s`, record %s: %s%s", flow, letter.Key, Place(letter.Target, letter.Column), letter.Cause)
}

// Place is "`target.column`: ", or as much of it as is known.
func Place(target, column string) string {
	if place := strings.Trim(target+"."+column, "."); place != "" {
		return "`" + place + "`: "
	}
	return ""
}
