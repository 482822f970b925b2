package targets

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// book holds the records of sinks that keep none.
var book = core.Book{Name: "targets"}

// Keeper reads and swaps the records of one sink's targets: beside them if the sink can, and otherwise in the state store.
type Keeper struct {
	sink  core.Sink
	own   core.Keeper    // nil if the sink is none
	books core.BookStore // nil if the store is none; then such records are not kept at all
}

// KeeperOf does no I/O.
func KeeperOf(sink core.Sink, store core.StateStore) Keeper {
	k := Keeper{sink: sink}
	k.own, _ = sink.(core.Keeper)
	k.books, _ = store.(core.BookStore)
	return k
}

// Inspect returns each target's record, and what the sink sees of it.
func (k Keeper) Inspect(ctx context.Context, requests []core.InspectRequest) ([]Record, []Seen, error) {
	inspect := k.inspectStore
	if k.own != nil {
		inspect = k.own.Inspect
	}
	states, err := inspect(ctx, requests)
	records, seen := make([]Record, len(states)), make([]Seen, len(states))
	for i := 0; i < len(states) && err == nil; i++ {
		state := states[i]
		seen[i] = Seen{ShapeUnknown: k.own == nil, Shape: state.TargetShape, Counted: requests[i].Count > 0, Rows: state.Rows, Staged: state.Staged}
		records[i], err = Decode(state.Record)
	}
	return records, seen, err
}

func (k Keeper) inspectStore(ctx context.Context, requests []core.InspectRequest) ([]core.TargetState, error) {
	states, names := make([]core.TargetState, len(requests)), make([]string, len(requests))
	for i, request := range requests {
		names[i] = request.Name
	}
	entries, err := k.entries(ctx, names)
	for i := 0; i < len(entries) && err == nil; i++ {
		if entries[i].Stamp != 0 {
			err = json.Unmarshal(entries[i].Value, &states[i].Record)
		}
		states[i].Record.Target = names[i]
	}
	return states, err
}

func (k Keeper) entries(ctx context.Context, names []string) ([]core.Entry, error) {
	if k.books == nil {
		return make([]core.Entry, len(names)), nil
	}
	keys := make([]core.EntryKey, len(names))
	for i, name := range names {
		address, err := k.sink.Locate(ctx, name)
		if err != nil {
			return nil, err
		}
		keys[i] = sha256.Sum256([]byte(address))
	}
	return k.books.Entries(ctx, book, keys)
}

// Swap stores records that were made from those that Inspect gave, or returns [core.ErrRecordChanged].
func (k Keeper) Swap(ctx context.Context, records []Record) error {
	next, names := make([]core.TargetRecord, len(records)), make([]string, len(records))
	for i, record := range records {
		next[i], names[i] = record.Next(), record.Target
	}
	switch {
	case len(next) == 0, k.own == nil && k.books == nil:
		return nil
	case k.own != nil:
		return k.own.SwapRecords(ctx, next)
	}
	entries, err := k.entries(ctx, names)
	if err != nil {
		return err
	}
	changes := make([]core.Change, len(entries))
	for i, entry := range entries {
		var stored core.TargetRecord
		if _ = json.Unmarshal(entry.Value, &stored); stored.Turn != records[i].Turn { // Inspect has reported any damage
			return core.ErrRecordChanged
		}
		value, err := json.Marshal(next[i])
		if err != nil {
			return err
		}
		changes[i] = core.Change{Entry: core.Entry{Key: entry.Key, Stamp: rand.Uint64() | 1, Value: value}, Was: entry.Stamp}
	}
	made, err := k.books.Swap(ctx, book, changes)
	if err == nil && slices.Contains(made, false) {
		return core.ErrRecordChanged
	}
	return err
}

// ForgetStored removes the records that a state store keeps for sinks.
func ForgetStored(ctx context.Context, store core.StateStore) error {
	books, ok := store.(core.BookStore)
	if !ok {
		return nil
	}
	// Reading first creates no store.
	if entries, err := books.EntriesAfter(ctx, book, core.EntryKey{}, 1); err != nil || len(entries) == 0 {
		return err
	}
	return books.DropBook(ctx, book)
}
