package core

import "context"

// BookStore is a key-value store with compare-and-swap, for many small entries. The engine keeps the previews,
// claims, receipts and pages of API connectors in it. The stores of package state are BookStores, and the rules of
// [StateStore] hold for these methods too.
type BookStore interface {
	// Entries returns the entry for each key. One that is absent has no stamp.
	Entries(ctx context.Context, book Book, keys []EntryKey) ([]Entry, error)
	// EntriesAfter returns at most limit entries with keys above after, in the order of their keys.
	EntriesAfter(ctx context.Context, book Book, after EntryKey, limit int) ([]Entry, error)
	// Swap makes each change whose entry still has the stamp Was, all in one commit. For each change it reports
	// whether the entry now has the new stamp, so a repeat after a lost reply gives the same answer. No two changes
	// may have one key.
	Swap(ctx context.Context, book Book, changes []Change) ([]bool, error)
	// DropBook forgets a book's entries.
	DropBook(ctx context.Context, book Book) error
}

// Book names a set of entries. One with no run is shared by all.
type Book struct {
	Run  string `json:"run,omitempty"`
	Name string `json:"name"`
}

// EntryKey names an entry in its book.
type EntryKey [32]byte

// Entry is a value with its stamp: a number, never zero, that its writer chose at random.
type Entry struct {
	Key   EntryKey
	Stamp uint64
	Value []byte
}

// Change is an entry to store in a book, in place of the one with the stamp Was. If Was is zero, there must be
// none. It has nothing to do with [Changed], which is about a source's log.
type Change struct {
	Entry
	Was uint64
}
