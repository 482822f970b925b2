package rowlist

import (
	"bufio"
	"context"
	"errors"
	"os"

	"github.com/ferry-migrate/ferry/cli/internal/spill"
)

// A fold merges a list's changes into its Loaded part, so that the list grows with its target and not with time. It has four steps,
// and a kill between any two leaves a list that says the same:
//
//  1. Changed is renamed to frozen. Later writes go to a new Changed.
//  2. Loaded and frozen are replayed into folded.
//  3. frozen is removed. So folded is complete if, and only if, there is no frozen.
//  4. folded is renamed to Loaded.
const (
	frozen Part = ".frozen"
	folded Part = ".folded"
)

// leastFolded is the size below which Changed is not worth folding. It holds about two million changes.
const leastFolded = 32 << 20

// Freeze begins a fold if Changed has outgrown Loaded, and reports whether [List.Fold] has work to do. No [Txn] or fold of the list
// may be under way.
func (l *List) Freeze() bool {
	l.finishFold()
	if !l.Has(frozen) && l.size(Changed) >= max(l.size(Loaded), leastFolded) {
		_ = os.Rename(l.file(Changed), l.file(frozen))
	}
	return l.Has(frozen)
}

func (l *List) size(part Part) int64 {
	info, err := os.Stat(l.file(part))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Fold completes what [List.Freeze] began, while transactions go on. If ctx ends, it leaves the work for a later call. After any
// other error, such as a full disk, it removes the parts that it could not fold, since the run needs the space more.
func (l *List) Fold(ctx context.Context, sorter *spill.Sorter) error {
	if !l.Has(frozen) { // flows that share a target share its list
		return nil
	}
	appendTo(l.file(Changed), nil) // so that HasChanges holds once frozen is gone
	err := l.writeFolded(ctx, sorter)
	if err != nil {
		if _ = os.Remove(l.file(folded)); ctx.Err() != nil {
			return nil
		}
		_ = os.Remove(l.file(Loaded))
	}
	_ = os.Remove(l.file(frozen))
	l.finishFold()
	return err
}

// finishFold takes the last step of a fold, if that is all that is left of it.
func (l *List) finishFold() {
	if !l.Has(frozen) {
		_ = os.Rename(l.file(folded), l.file(Loaded))
	}
}

func (l *List) writeFolded(ctx context.Context, sorter *spill.Sorter) error {
	if _, err := l.addParts(ctx, sorter, Loaded, frozen); err != nil {
		return err
	}
	file, err := os.OpenFile(l.file(folded), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out, current := bufio.NewWriterSize(file, bufferSize), pending
	err = l.replay(ctx, sorter, nil, func(key uint64, state *keyState) {
		state.restate(func(kind, outcome byte, hash uint64) {
			entries := out.AvailableBuffer()
			if outcome != current {
				entries, current = appendEntry(entries, outcome, 0, 0), outcome
			}
			_, _ = out.Write(appendEntry(entries, kind, key, hash)) // Flush returns the error
		})
	})
	return errors.Join(err, out.Flush(), file.Close())
}
