package journal

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/seal"
	"github.com/ferry-migrate/ferry/core"
)

// LiveLetter is a dead letter of a followed run. It lasts until a change mends its record.
type LiveLetter struct {
	Flow string `json:"flow"`
	core.Rejection
	// ID tells the record from all others of its flow. Lookup, if set, is its key as a round reads it again.
	ID     []byte `json:"id"`
	Lookup []byte `json:"lookup,omitempty"`
	// Conflict means that a change to another record may mend it, as for a clash or an orphan.
	Conflict bool `json:"passing,omitempty"`
}

// sealedLetter is how a letter is stored if its flow may be masking a value.
type sealedLetter struct {
	Flow   string          `json:"flow"`
	Sealed json.RawMessage `json:"sealed,omitempty"`
}

func (j *Journal) letterKey(letter LiveLetter) core.EntryKey {
	var secret []byte
	if j.Seals() {
		secret = j.Privacy.Key // a plain hash of a key could be guessed
	}
	return core.EntryKey(seal.Derive(string(secret), letter.Flow+"\x00"+string(letter.ID)))
}

func (j *Journal) encodeLetter(letter LiveLetter) ([]byte, error) {
	value, err := json.Marshal(letter)
	if err != nil || !j.Seals() {
		return value, err
	}
	return json.Marshal(sealedLetter{letter.Flow, j.sealJSON(value)})
}

func (j *Journal) decodeLetter(value []byte) (letter LiveLetter, _ error) {
	var stored sealedLetter
	if err := json.Unmarshal(value, &stored); err != nil {
		return letter, err
	}
	if stored.Sealed != nil {
		var opens bool
		if value, opens = j.openJSON(stored.Sealed); !opens {
			return LiveLetter{Flow: stored.Flow, Rejection: core.Rejection{Key: WithheldKey, Cause: WithheldText}}, nil
		}
	}
	err := json.Unmarshal(value, &letter)
	return letter, err
}

// lettersAtOnce bounds one call to the store.
const lettersAtOnce = 500

// SaveLetters adds or replaces some live letters, and removes others.
func (j *Journal) SaveLetters(ctx context.Context, add, remove []LiveLetter) error {
	books, book := j.Store.(core.BookStore), j.book("letters")
	values := map[core.EntryKey][]byte{}
	for _, letter := range remove {
		values[j.letterKey(letter)] = []byte{}
	}
	for _, letter := range add {
		var err error
		if values[j.letterKey(letter)], err = j.encodeLetter(letter); err != nil {
			return err
		}
	}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(values)), lettersAtOnce) {
		entries, err := books.Entries(ctx, book, keys)
		if err != nil {
			return err
		}
		changes := make([]core.Change, len(keys))
		for i, key := range keys {
			changes[i] = core.Change{Entry: core.Entry{Key: key, Stamp: rand.Uint64() | 1, Value: values[key]}, Was: entries[i].Stamp}
		}
		if made, err := books.Swap(ctx, book, changes); err != nil {
			return err
		} else if slices.Contains(made, false) {
			return core.ErrStaleLease
		}
	}
	return nil
}

// EachLiveLetter visits a followed run's dead letters, in no order.
func (j *Journal) EachLiveLetter(ctx context.Context, visit func(LiveLetter) error) error {
	for after := (core.EntryKey{}); ; {
		entries, err := j.Store.(core.BookStore).EntriesAfter(ctx, j.book("letters"), after, lettersAtOnce)
		for i := 0; i < len(entries) && err == nil; i++ {
			var letter LiveLetter
			if after = entries[i].Key; len(entries[i].Value) == 0 {
				continue
			}
			if letter, err = j.decodeLetter(entries[i].Value); err == nil {
				err = visit(letter)
			}
		}
		if err != nil || len(entries) < lettersAtOnce {
			return err
		}
	}
}
