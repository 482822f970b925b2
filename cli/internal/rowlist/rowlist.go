// Package rowlist lists the rows that a followed run has put in its targets, so that an undo can prove that nobody else has
// changed them.
//
// A load keeps one digest for each target, but a round can't keep that up to date without reading each row that it replaces. And
// the source can't vouch for the target once it has moved on. So each write also appends the hashes of its keys and rows to a
// file in the work directory, through a [Txn]. [List.Check] replays those, and compares the result with the target (check.go).
// [List.Fold] drops the entries that later ones have outdated (fold.go).
//
// The list is an aid, and never stops a run: errors in writing it are ignored, and it is not flushed to disk. That is safe,
// because a list that lacks a write no longer matches its target, and an undo then refuses.
package rowlist

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// An entry is its kind, the hash of a key and the hash of a row. Each batch of puts or deletes follows an entry that says whether
// its transaction is known to have committed.
const (
	pending   byte = '?'
	committed byte = '!'
	put       byte = '+'
	deleted   byte = '-'

	entrySize  = 17
	bufferSize = 64 << 10
)

func appendEntry(dst []byte, kind byte, key, row uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(dst, kind), key), row)
}

// mostBytes is the size at which a file stops growing. It holds about 500 million rows.
const mostBytes = 8 << 30

// Part is one of a list's files.
type Part string

// The parts. A list is replayed as Loaded, and then Changed.
const (
	// Loaded has the rows of the load, or those that the last fold left.
	Loaded Part = ".loaded"
	// Changed has what rounds and syncs have put and deleted since.
	Changed Part = ".changed"
	// Draft takes the place of a Loaded that is missing, as after a load on a fleet. It gets the rows that the source gives in a
	// comparison, and counts only after [List.KeepDraft].
	Draft Part = ".draft"
)

// List is the list of one target. A nil List lists nothing.
type List struct {
	path    string
	columns []core.Column
	key     record.Columns
	keyed   bool
}

// Of returns a target's list in dir, or nil if dir is empty. A target whose columns change gets a new list, since its rows then
// hash differently.
func Of(dir, connection string, sink core.Sink, target *core.TargetPlan) *List {
	if dir == "" {
		return nil
	}
	described := []any{connection, target.Spec.Name, target.Key}
	for _, column := range target.Columns {
		described = append(described, column.Name, column.Type)
	}
	encoded, _ := json.Marshal(described) // a plan is stored as JSON, so these all have that form
	sum := sha256.Sum256(encoded)
	l := &List{path: filepath.Join(dir, fmt.Sprintf("%x", sum[:12])), columns: target.Columns}
	l.key, l.keyed = record.KeyOf(sink, target)
	return l
}

func (l *List) file(part Part) string { return l.path + string(part) }

// Has reports whether a part of the list is in this work directory.
func (l *List) Has(part Part) bool {
	if l == nil {
		return false
	}
	_, err := os.Stat(l.file(part))
	return err == nil
}

// HasChanges reports whether the list has any write from after the load.
func (l *List) HasChanges() bool { return l.Has(Changed) || l.Has(frozen) }

// BeginDraft starts an empty draft if the list has no Loaded part, and reports whether it did.
func (l *List) BeginDraft() bool {
	return l != nil && !l.Has(Loaded) && !l.Has(frozen) && os.MkdirAll(filepath.Dir(l.path), 0o700) == nil && os.WriteFile(l.file(Draft), nil, 0o600) == nil
}

// KeepDraft makes the draft the list's Loaded part.
func (l *List) KeepDraft() { _ = os.Rename(l.file(Draft), l.file(Loaded)) }

// Txn lists the writes of one transaction of a sink, for one goroutine. Each write must be listed before the sink can commit it.
// Until [Txn.Committed], the list allows for both outcomes.
type Txn struct {
	Part Part
	// batches has, by file, where each batch begins.
	batches map[string][]int64
}

// Put lists rows, with their hashes by [digest.Rows].
func (t *Txn) Put(l *List, rows core.Batch, hashes []uint64) {
	if l != nil {
		t.add(l, put, l.keyHashes(rows, hashes), hashes)
	}
}

// Delete lists keys, given as to [core.ChangeTxn].Delete.
func (t *Txn) Delete(l *List, keys core.Batch) {
	if l != nil {
		hashes := digest.Rows(l.key.Planned(), keys)
		t.add(l, deleted, hashes, hashes)
	}
}

// keyHashes returns the hash of each row's key. In a target with no key, that is the hash of the row.
func (l *List) keyHashes(rows core.Batch, hashes []uint64) []uint64 {
	if !l.keyed {
		return hashes
	}
	return digest.Rows(l.key.Planned(), l.key.Of(rows))
}

func (t *Txn) add(l *List, kind byte, keys, rows []uint64) {
	if len(keys) == 0 {
		return
	}
	batch := appendEntry(make([]byte, 0, entrySize*(1+len(keys))), pending, 0, 0)
	for i, key := range keys {
		batch = appendEntry(batch, kind, key, rows[i])
	}
	path := l.file(t.Part)
	if at, ok := appendTo(path, batch); ok {
		if t.batches == nil {
			t.batches = map[string][]int64{}
		}
		t.batches[path] = append(t.batches[path], at)
	}
}

// appendTo adds a batch in one write, so that those of other transactions don't mix with it, and returns where it begins.
func appendTo(path string, batch []byte) (at int64, ok bool) {
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // if this fails, so does the next call
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	if size, err := file.Seek(0, io.SeekEnd); err != nil || size >= mostBytes {
		return 0, false
	}
	if _, err := file.Write(batch); err != nil {
		return 0, false
	}
	end, err := file.Seek(0, io.SeekCurrent)
	return end - int64(len(batch)), err == nil
}

// Committed notes that the sink has committed all of the transaction's writes.
func (t *Txn) Committed() {
	for path, batches := range t.batches {
		if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			for _, at := range batches {
				_, _ = file.WriteAt([]byte{committed}, at)
			}
			_ = file.Close()
		}
	}
}
