// Package record names single records and rows, and takes rejected records out of results.
package record

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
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

// Key names a record of a source batch. Two records with one name are alike in their keys.
func Key(program *shape.Program, source core.Batch, row int) string {
	return clip(program.AppendKey(nil, source, row), longestKey)
}

// clip shortens long text, keeping a hash of the whole so that different texts stay different.
func clip(text []byte, longest int) string {
	if len(text) <= longest {
		return string(text)
	}
	return fmt.Sprintf("%s… (%d bytes, %x)", strings.ToValidUTF8(string(text[:longest]), ""), len(text), xxh3.Hash128(text).Bytes())
}

// Letter describes a rejected record as it is stored and shown.
func Letter(program *shape.Program, source core.Batch, reject shape.Reject, redactor *diag.Redactor) core.Rejection {
	row, whole := int(reject.Record), reject.Raw
	if whole == nil {
		whole = program.AppendRecord(nil, source, row)
	}
	return core.Rejection{
		Key:    storable(Key(program, source, row)),
		Target: reject.Target,
		Column: storable(reject.Column),
		Cause:  Cause(reject.Err, redactor),
		Record: Abridge(whole, largestRecord),
	}
}

// Abridge returns a record as valid JSON: itself or, if it is too long, a string of its start.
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

// values matches the parts of a cause that differ from record to record.
var values = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|=\(.*\)|contains \(.*\)|\{.*\}|\[.*\]|-?\b\d[\w.:+-]*`)

// CauseKind is a cause without its values, for grouping. A constraint's name is kept.
func CauseKind(cause string) string {
	const constraint = `constraint "`
	name := ""
	if _, after, found := strings.Cut(cause, constraint); found {
		name, _, _ = strings.Cut(after, `"`)
	}
	return name + values.ReplaceAllString(cause, "…")
}

// Keys is a multiset of record keys. It is safe for concurrent use.
type Keys struct {
	mu     sync.Mutex
	counts map[string]int
}

// Add puts a key in once more.
func (k *Keys) Add(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.counts == nil {
		k.counts = map[string]int{}
	}
	k.counts[key]++
}

// Take removes a key once, and reports whether it was there.
func (k *Keys) Take(key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	count := k.counts[key]
	if count > 1 {
		k.counts[key]--
	} else {
		delete(k.counts, key)
	}
	return count > 0
}

// Empty reports whether no key is left.
func (k *Keys) Empty() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.counts) == 0
}

// Reject takes more records out of a result: their rows go from every target. Of several
// reasons for one record, the first counts.
func Reject(result *shape.Result, rejects []shape.Reject) {
	if len(rejects) == 0 {
		return
	}
	all := slices.Concat(result.Rejected, rejects)
	slices.SortStableFunc(all, func(a, b shape.Reject) int { return cmp.Compare(a.Record, b.Record) })
	result.Rejected = slices.CompactFunc(all, func(a, b shape.Reject) bool { return a.Record == b.Record })
	gone := make([]int32, len(rejects))
	for i, reject := range rejects {
		gone[i] = reject.Record
	}
	result.Rows = Without(result.Rows, gone)
}

// Without returns each target's rows less those of some records.
func Without(targets []core.Rows, records []int32) []core.Rows {
	if len(records) == 0 {
		return targets
	}
	records = slices.Sorted(slices.Values(records))
	kept := make([]core.Rows, len(targets))
	for t, rows := range targets {
		var keep []int32
		for row, record := range rows.Records {
			if _, gone := slices.BinarySearch(records, record); !gone {
				keep, kept[t].Records = append(keep, int32(row)), append(kept[t].Records, record)
			}
		}
		kept[t].Batch = rows.Take(keep)
	}
	return kept
}

// Between returns each target's rows of the records from from up to to, without copying.
func Between(targets []core.Rows, from, to int32) []core.Rows {
	part := make([]core.Rows, len(targets))
	for t, rows := range targets {
		start, _ := slices.BinarySearch(rows.Records, from)
		end, _ := slices.BinarySearch(rows.Records, to)
		part[t] = core.Rows{Batch: rows.Slice(start, end), Records: rows.Records[start:end]}
	}
	return part
}
