package rowlist

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Difference is how a target differs from its list.
type Difference struct {
	// Unlisted counts the rows that are not as the run left them, and Key names one of those.
	Unlisted int64
	Key      string
	// Missing counts the rows that the run left, and whose keys are gone.
	Missing int64
}

// found is the kind of a row that the target has. It is never in a file.
const found byte = '='

// Check compares the list with the target's rows, which read gives. It sorts both by key in sorter, so its memory is bounded.
//
// A sorted pair's key is the hash of the row's key, and then its place in the list. The target's rows come last. Its value is the
// kind, whether it was committed, the row's hash and, for a row of the target, its key as text.
func (l *List) Check(ctx context.Context, sorter *spill.Sorter, read func(emit func(core.Batch) error) error) (d Difference, _ error) {
	var place uint64
	for _, part := range []Part{Loaded, Changed} {
		if err := l.replay(ctx, part, sorter, &place); err != nil {
			return d, err
		}
	}
	if err := read(func(batch core.Batch) error { return l.addFound(sorter, batch, place) }); err != nil {
		return d, err
	}
	sorted, err := sorter.Sort(ctx)
	if err != nil {
		return d, err
	}
	defer sorted.Close()
	var last []byte
	of := newKeyState(l.keyed)
	err = sorted.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key[:8], last) {
			d.Missing += of.end()
			last = append(last[:0], key[:8]...)
		}
		if hash := binary.BigEndian.Uint64(value[2:]); value[0] != found {
			of.apply(value[0], value[1] == committed, hash)
		} else if !of.take(hash) {
			d.Unlisted, d.Key = d.Unlisted+1, string(value[10:])
		}
		return nil
	})
	d.Missing += of.end()
	return d, err
}

func (l *List) replay(ctx context.Context, part Part, sorter *spill.Sorter, place *uint64) error {
	file, err := os.Open(l.file(part))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var entry [entrySize]byte
	var key, value []byte
	for entries, outcome := bufio.NewReader(file), pending; ; {
		switch _, err := io.ReadFull(entries, entry[:]); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case entry[0] == pending, entry[0] == committed:
			if outcome = entry[0]; ctx.Err() != nil {
				return ctx.Err()
			}
		case entry[0] == put, entry[0] == deleted:
			key, value = binary.BigEndian.AppendUint64(append(key[:0], entry[1:9]...), *place), append(append(value[:0], entry[0], outcome), entry[9:]...)
			if err := sorter.Add(key, value); err != nil {
				return err
			}
			*place++
		default:
			return nil // a write was torn, so the rest can't be read
		}
	}
}

func (l *List) addFound(sorter *spill.Sorter, batch core.Batch, place uint64) error {
	hashes := digest.Rows(l.columns, batch)
	for _, fault := range batch.Faults {
		hashes[fault.Row]++ // the value is null in its column, and must not pass for one
	}
	var key, value []byte
	for row, keyHash := range l.keyHashes(batch, hashes) {
		key = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key[:0], keyHash), place)
		value = append(binary.BigEndian.AppendUint64(append(value[:0], found, 0), hashes[row]), l.key.Text(batch, row)...)
		if err := sorter.Add(key, value); err != nil {
			return err
		}
	}
	return nil
}

// keyState is what the list says of one key, as far as it has been replayed.
type keyState struct {
	keyed bool
	// possible counts, by hash, the rows that the target may hold. least is how many of them it must.
	possible map[uint64]int64
	least    int64
}

func newKeyState(keyed bool) *keyState { return &keyState{keyed: keyed, possible: map[uint64]int64{}} }

func (s *keyState) apply(kind byte, certain bool, hash uint64) {
	switch {
	case certain && s.keyed: // it replaces or deletes whatever had the key
		s.end()
	case kind == deleted && certain: // with no key, it deletes one of several equal rows
		s.take(hash)
	case kind == deleted:
		s.least = max(s.least-1, 0)
	}
	if kind == put {
		if s.possible[hash]++; certain {
			s.least++
		}
	}
}

// take counts off one row, and reports whether the list allows for it.
func (s *keyState) take(hash uint64) bool {
	s.least = max(s.least-1, 0)
	if s.possible[hash] == 0 {
		return false
	}
	s.possible[hash]--
	return true
}

// end returns how many rows the target lacks, and forgets all rows.
func (s *keyState) end() (missing int64) {
	clear(s.possible)
	missing, s.least = s.least, 0
	return missing
}
