package state_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func changeOf(key byte, was, stamp uint64, value string) registry.Change {
	return registry.Change{Entry: registry.Entry{Key: registry.EntryKey{0, key}, Stamp: stamp, Value: []byte(value)}, Was: was}
}

func TestAnEntryChangesOnlyFromTheStampThatWasRead(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store, book := t.Context(), b.open().(registry.BookStore), registry.Book{Name: "b"}
		first := []registry.Change{changeOf(200, 0, 1<<63, "\x00\xff"), changeOf(1, 0, 2, ""), changeOf(3, 9, 4, "x")}
		equal(t, must(store.Entries(ctx, book, []registry.EntryKey{first[0].Key})), []registry.Entry{{Key: first[0].Key}})
		for range 2 { // as after a lost reply
			equal(t, must(store.Swap(ctx, book, first)), []bool{true, true, false})
		}
		second := []registry.Change{changeOf(200, 0, 5, "late"), changeOf(1, 2, 6, "next")}
		equal(t, must(store.Swap(ctx, book, second)), []bool{false, true})

		equal(t, must(store.Entries(ctx, book, []registry.EntryKey{first[0].Key, first[2].Key, first[1].Key})),
			[]registry.Entry{first[0].Entry, {Key: first[2].Key}, second[1].Entry})
		equal(t, must(store.EntriesAfter(ctx, book, registry.EntryKey{}, 1)), []registry.Entry{second[1].Entry})
		equal(t, must(store.EntriesAfter(ctx, book, second[1].Key, 9)), []registry.Entry{first[0].Entry})
	})
}

func TestOfManyClaimantsOneWins(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		var winners atomic.Int64
		var claiming sync.WaitGroup
		for stamp := range uint64(6) {
			store := b.open().(registry.BookStore)
			claiming.Go(func() {
				if made, err := store.Swap(t.Context(), registry.Book{Name: "b"}, []registry.Change{changeOf(1, 0, stamp+1, "")}); err != nil {
					t.Error(err)
				} else if made[0] {
					winners.Add(1)
				}
			})
		}
		claiming.Wait()
		equal(t, winners.Load(), 1)
	})
}

func TestDroppingABookSparesOthersOfItsNameOrRun(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, runs := t.Context(), b.open()
		store, books := runs.(registry.BookStore), []registry.Book{{Run: "r", Name: "b"}, {Name: "b"}, {Run: "r", Name: "other"}}
		for _, book := range books {
			must(store.Swap(ctx, book, []registry.Change{changeOf(1, 0, 1, "")}))
		}
		check(t, store.DropBook(ctx, books[0]))
		for i, want := range []int{0, 1, 1} {
			equal(t, len(must(store.EntriesAfter(ctx, books[i], registry.EntryKey{}, 9))), want)
		}
	})
}
