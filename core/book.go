package core

import "context"

// BookStore keeps many small entries that change one at a time: the previews, claims, receipts
// and pages of connectors for APIs. The stores of package state are BookStores, and the rules of
// [StateStore] hold for these methods too.
type BookStore interface {
	// Entries returns the entry for each key. One that is absent has no stamp.
	Entries(ctx context.Context, book Book, keys []EntryKey) ([]Entry, error)
	// EntriesAfter returns at most limit entries with keys above after, in the order of their keys.
	EntriesAfter(ctx context.Context, book Book, after EntryKey, limit int) ([]Entry, error)
	// Swap makes, in one commit, each change whose entry still has the stamp Was, and reports
	// which entries now have their change's stamp. No two changes may have one key.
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

// Change is an entry to store in place of the one with the stamp Was, or of none if that is zero.
type Change struct {
	Entry
	Was uint64
}
