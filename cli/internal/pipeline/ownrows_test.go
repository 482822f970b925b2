package pipeline

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

// countingBooks counts the bytes that are read from its books.
type countingBooks struct {
	core.BookStore
	read int
}

func (b *countingBooks) EntriesAfter(ctx context.Context, book core.Book, after core.EntryKey, limit int) ([]core.Entry, error) {
	entries, err := b.BookStore.EntriesAfter(ctx, book, after, limit)
	for _, entry := range entries {
		b.read += len(entry.Value)
	}
	return entries, err
}

func TestAGuardReadsOnlyWhatItsPartitionHasAdded(t *testing.T) {
	ctx := t.Context()
	store, closeStore := sqlitestate.OpenFile(filepath.Join(t.TempDir(), "state.db"))
	defer func() { _ = closeStore() }()
	books := &countingBooks{BookStore: store.(core.BookStore)}
	own := &OwnRows{store: books, book: core.Book{Name: "rows"}}
	var err error
	if own.loaded, err = spill.NewSorter(t.TempDir(), 1<<20).Sort(ctx); err != nil {
		t.Fatal(err)
	}
	defer own.Close()

	const partitions, batches = 20, 3
	row := func(partition, batch int) []byte { return fmt.Appendf(nil, "row %d of %d", batch, partition) }
	for partition := range partitions {
		earlier := &rowGuard{own: own, section: partitionRows(partition)}
		for batch := range batches {
			earlier.Note(row(partition, batch))
			if err := earlier.Save(ctx); err != nil {
				t.Fatal(err)
			}
		}
	}

	guard := &rowGuard{own: own, section: partitionRows(7)}
	for batch := range batches {
		if err := guard.Check(ctx, row(7, batch)); err != nil {
			t.Errorf("a row of an earlier attempt: %v", err)
		}
	}
	for range 10 {
		if err := guard.Check(ctx, []byte("an application's row")); !errors.Is(err, errNotAsLeft) {
			t.Errorf("an application's row: got %v", err)
		}
	}
	if most := 3 * batches * len(RowHash{}); books.read > most {
		t.Errorf("read %d bytes of the list, want at most %d", books.read, most)
	}
}
