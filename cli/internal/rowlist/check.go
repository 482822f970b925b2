package rowlist

import (
	"bufio"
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
func (l *List) Check(ctx context.Context, sorter *spill.Sorter, read func(emit func(core.Batch) error) error) (d Difference, _ error) {
	l.finishFold()
	place, err := l.addParts(ctx, sorter, Loaded, frozen, Changed)
	if err != nil {
		return d, err
	}
	if err := read(func(batch core.Batch) error { return l.addFound(sorter, batch, place) }); err != nil {
		return d, err
	}
	unlisted := func(key []byte) { d.Unlisted, d.Key = d.Unlisted+1, string(key) }
	err = l.replay(ctx, sorter, unlisted, func(_ uint64, left *keyState) { d.Missing += left.least })
	return d, err
}

// replay goes through the sorter a key at a time. It applies the key's entries, counts off the target's rows, and passes the state
// that is left to end. unlisted gets the key, as text, of each row that the list doesn't allow for.
//
// A sorted pair's key is the hash of the row's key, and then its place in the list. The target's rows come last. Its value is the
// kind, the outcome, the row's hash and, for a row of the target, its key as text.
func (l *List) replay(ctx context.Context, sorter *spill.Sorter, unlisted func(key []byte), end func(key uint64, left *keyState)) error {
	var current uint64
	state := newKeyState(l.keyed)
	err := sorter.Drain(ctx, func(key, value []byte) error {
		if next := binary.BigEndian.Uint64(key); next != current {
			end(current, state)
			state.reset()
			current = next
		}
		if hash := binary.BigEndian.Uint64(value[2:]); value[0] != found {
			state.apply(value[0], value[1] == committed, hash)
		} else if !state.take(hash) {
			unlisted(value[10:])
		}
		return nil
	})
	end(current, state)
	return err
}

// addParts adds the entries of some parts to the sorter, and returns the place after the last.
func (l *List) addParts(ctx context.Context, sorter *spill.Sorter, parts ...Part) (place uint64, err error) {
	for i := 0; i < len(parts) && err == nil; i++ {
		err = l.addPart(ctx, parts[i], sorter, &place)
	}
	return place, err
}

func (l *List) addPart(ctx context.Context, part Part, sorter *spill.Sorter, place *uint64) error {
	file, err := os.Open(l.file(part))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var entry [entrySize]byte
	var key, value []byte
	for entries, outcome := bufio.NewReaderSize(file, bufferSize), pending; ; {
		switch _, err := io.ReadFull(entries, entry[:]); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case entry[0] == pending, entry[0] == committed:
			outcome = entry[0]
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
