package apihost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// A call to the store carries about so many entries or bytes at most.
	chunkEntries = 256
	chunkBytes   = 4 << 20
)

// errEntryChanged means that someone else changed an entry after it was read.
var errEntryChanged = errors.New("another process changed the entry first")

// book is a [core.Book] whose calls to the state store are retried.
type book struct {
	core.Book
	env *Env
}

func (b book) call(ctx context.Context, do func(core.BookStore) error) error {
	store, ok := b.env.Store.(core.BookStore)
	if !ok {
		return errors.New("this state backend can't keep the records that a connector for an API needs")
	}
	// This outlasts a restart of the store, since a person has to resolve each send whose receipt is lost.
	return b.env.retry(ctx, "using the state store", retry.RestartTries, func() error { return do(store) })
}

func (b book) get(ctx context.Context, keys ...core.EntryKey) (entries []core.Entry, err error) {
	err = b.call(ctx, func(store core.BookStore) (err error) {
		entries, err = store.Entries(ctx, b.Book, keys)
		return err
	})
	return entries, err
}

// scan visits the entries with keys above after, in order, a chunk at a time. visit may call the store.
func (b book) scan(ctx context.Context, after core.EntryKey, visit func([]core.Entry) error) error {
	for {
		var entries []core.Entry
		err := b.call(ctx, func(store core.BookStore) (err error) {
			entries, err = store.EntriesAfter(ctx, b.Book, after, chunkEntries)
			return err
		})
		if err != nil || len(entries) == 0 {
			return err
		}
		if err := visit(entries); err != nil {
			return err
		}
		after = entries[len(entries)-1].Key
	}
}

func (b book) swap(ctx context.Context, changes ...core.Change) (made []bool, err error) {
	err = b.call(ctx, func(store core.BookStore) (err error) {
		made, err = store.Swap(ctx, b.Book, changes)
		return err
	})
	return made, err
}

// change encodes a value as a change to the entry whose stamp is was. All of this package's values encode without
// error.
func change(key core.EntryKey, was uint64, value any) core.Change {
	encoded, _ := json.Marshal(value)
	return rawChange(key, was, encoded)
}

func rawChange(key core.EntryKey, was uint64, value []byte) core.Change {
	return core.Change{Entry: core.Entry{Key: key, Stamp: rand.Uint64() | 1, Value: value}, Was: was}
}

// decode gives the zero value for an entry that is absent.
func decode[T any](entry core.Entry) (value T, err error) {
	if entry.Stamp != 0 {
		if err = json.Unmarshal(entry.Value, &value); err != nil {
			err = fmt.Errorf("the stored state is damaged: %w", err)
		}
	}
	return value, err
}

// groupWriter commits the changes of many goroutines in groups. Those that arrive during one commit share the next,
// so the time that a commit takes doesn't limit the rate of sends.
type groupWriter struct {
	book
	committing sync.Mutex

	mu   sync.Mutex
	open *group
}

type group struct {
	changes []core.Change
	keys    map[core.EntryKey]bool
	made    []bool
	err     error
	done    chan struct{}
}

// write returns once the change is durable. It returns [errEntryChanged] if the change was not made.
func (s *groupWriter) write(ctx context.Context, c core.Change) error {
	s.mu.Lock()
	g, leads := s.open, false
	if g == nil || g.keys[c.Key] {
		g, leads = &group{keys: map[core.EntryKey]bool{}, done: make(chan struct{})}, true
		s.open = g
	}
	n := len(g.changes)
	g.changes, g.keys[c.Key] = append(g.changes, c), true
	s.mu.Unlock()

	if leads {
		s.commit(ctx, g)
	}
	<-g.done
	if g.err == nil && !g.made[n] {
		return errEntryChanged
	}
	return g.err
}

func (s *groupWriter) commit(ctx context.Context, g *group) {
	defer close(g.done)
	s.committing.Lock()
	defer s.committing.Unlock()
	s.mu.Lock()
	if s.open == g {
		s.open = nil
	}
	s.mu.Unlock()
	g.err = errors.New("the state store panicked") // what the others see if it does
	g.made, g.err = s.swap(ctx, g.changes...)
}
