package follow

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// keptRecordBytes is how much of a rejected record a round keeps. There may be any number of them.
const keptRecordBytes = 2 << 10

// letters are the run's dead letters. A rejected record never stops the stream: it loses its rows, and is a dead letter until a
// later change mends it. They are safe for concurrent use.
type letters struct {
	mu sync.Mutex
	// byFlow has the dead letters by flow, and then by the ID of their record.
	byFlow map[string]map[string]journal.LiveLetter
	// unsaved has the flow and ID of each dead letter that was added, changed or removed since the last save.
	unsaved map[[2]string]bool
}

// openLetters reads the stored dead letters. In a run's first process it copies those of the load, and the next round
// tries them again.
func (f *Follower) openLetters(ctx context.Context) error {
	f.letters = &letters{byFlow: map[string]map[string]journal.LiveLetter{}, unsaved: map[[2]string]bool{}}
	for _, fl := range f.flows {
		f.letters.byFlow[fl.Name] = map[string]journal.LiveLetter{}
	}
	err := f.journal.EachLiveLetter(ctx, func(letter journal.LiveLetter) error {
		f.letters.byFlow[letter.Flow][string(letter.ID)] = letter
		return nil
	})
	state := f.journal.Following
	if err != nil || state.Rejected != nil {
		return err
	}
	accounts, err := f.journal.Accounts(ctx)
	for i := 0; i < len(f.flows) && err == nil; i++ {
		fl, count := f.flows[i], 0
		err = f.journal.EachDeadLetter(ctx, fl.Name, accounts[fl.Name], func(_ int, letter core.Rejection) error {
			var key pipeline.Key
			if keys := fl.keysNamedIfAny(letter.Key); keys != nil {
				key = keys[0]
			} else if fl.byKey() {
				state.AddResync(fl.Name)
			}
			count++
			f.letters.set(fl, key, count, letter, true)
			return nil
		})
	}
	if err != nil {
		return err
	}
	return f.save(ctx, state)
}

func (fl *flow) keysNamedIfAny(name string) []pipeline.Key {
	if !fl.byKey() {
		return nil
	}
	return fl.keysNamed(name)
}

// newLetter makes the dead letter of a rejected record. number identifies a record that has no key. conflict means that
// a change to another record may make it loadable.
func newLetter(fl *flow, key pipeline.Key, number int, rejection core.Rejection, conflict bool) journal.LiveLetter {
	rejection.Record = record.Abridge(rejection.Record, keptRecordBytes)
	letter := journal.LiveLetter{Flow: fl.Name, Rejection: rejection, ID: []byte(key.ID), Lookup: []byte(key.Values), Conflict: conflict}
	if key.ID == "" {
		letter.ID, letter.Conflict = strconv.AppendInt([]byte{0xff}, int64(number), 10), false
	}
	return letter
}

func (l *letters) set(fl *flow, key pipeline.Key, number int, rejection core.Rejection, conflict bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.put(newLetter(fl, key, number, rejection, conflict))
}

func (l *letters) put(letter journal.LiveLetter) {
	if id := string(letter.ID); !reflect.DeepEqual(l.byFlow[letter.Flow][id], letter) {
		l.byFlow[letter.Flow][id], l.unsaved[[2]string{letter.Flow, id}] = letter, true
	}
}

func (l *letters) remove(flow, id string) {
	if _, was := l.byFlow[flow][id]; was {
		delete(l.byFlow[flow], id)
		l.unsaved[[2]string{flow, id}] = true
	}
}

// update removes the dead letters of some records that were just refreshed, and adds those in rejected.
func (l *letters) update(fl *flow, records []pipeline.Key, rejected map[string]journal.LiveLetter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := 0; i < len(records) && len(l.byFlow[fl.Name]) > 0; i++ {
		if _, still := rejected[records[i].ID]; !still {
			l.remove(fl.Name, records[i].ID)
		}
	}
	for _, letter := range rejected {
		l.put(letter)
	}
}

// replace replaces all of a flow's dead letters.
func (l *letters) replace(fl *flow, rejected map[string]journal.LiveLetter) {
	var all []pipeline.Key
	for id := range l.byFlow[fl.Name] {
		all = append(all, pipeline.Key{ID: id})
	}
	l.update(fl, all, rejected)
}

func (l *letters) has(fl *flow, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, found := l.byFlow[fl.Name][id]
	return found
}

// conflicts returns the rejected records of a flow that a change to another record may have made loadable.
func (l *letters) conflicts(fl *flow) (keys []pipeline.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, letter := range l.byFlow[fl.Name] {
		if letter.Conflict {
			keys = append(keys, pipeline.Key{ID: id, Values: string(letter.Lookup)})
		}
	}
	slices.SortFunc(keys, func(a, b pipeline.Key) int { return strings.Compare(a.ID, b.ID) })
	return keys
}

// store saves what has changed, and returns each flow's count.
func (l *letters) store(ctx context.Context, j *journal.Journal) (map[string]int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var add, remove []journal.LiveLetter
	for id := range l.unsaved {
		if letter, found := l.byFlow[id[0]][id[1]]; found {
			add = append(add, letter)
		} else {
			remove = append(remove, journal.LiveLetter{Flow: id[0], ID: []byte(id[1])})
		}
	}
	if err := j.SaveLetters(ctx, add, remove); err != nil {
		return nil, err
	}
	clear(l.unsaved)
	counts := map[string]int64{}
	for flow, ofFlow := range l.byFlow {
		if len(ofFlow) > 0 {
			counts[flow] = int64(len(ofFlow))
		}
	}
	return counts, nil
}

func (l *letters) changed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.unsaved) > 0
}
