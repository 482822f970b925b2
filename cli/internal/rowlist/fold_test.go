package rowlist

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSorter(t *testing.T) *spill.Sorter {
	sorter := spill.NewSorter(t.TempDir(), 0)
	t.Cleanup(sorter.Close)
	return sorter
}

// says returns, by key, what a list allows for as an undo reads it.
func says(t *testing.T, l *List) map[uint64][]uint64 {
	t.Helper()
	_, err := l.Check(t.Context(), newSorter(t), func(func(core.Batch) error) error { return nil })
	must(t, err)
	sorter, states := newSorter(t), map[uint64][]uint64{}
	_, err = l.addParts(t.Context(), sorter, Loaded, frozen, Changed)
	must(t, err)
	must(t, l.replay(t.Context(), sorter, nil, func(key uint64, s *keyState) {
		var doubtful []uint64
		for hash, count := range s.doubtful {
			doubtful = append(doubtful, slices.Repeat([]uint64{hash}, int(count))...)
		}
		if slices.Sort(doubtful); s.most > 0 || doubtful != nil {
			states[key] = append(doubtful, uint64(s.least), uint64(s.most), s.row*uint64(min(s.most, 1)))
		}
	}))
	return states
}

// scribble adds the same random transactions to each list. A quarter of them are not known to have committed.
func scribble(random *rand.Rand, part Part, lists ...*List) {
	for range 20 {
		txn := Txn{Part: part}
		keys, rows, kind := make([]uint64, 20), make([]uint64, 20), []byte{put, deleted}[random.IntN(2)]
		for i := range keys {
			keys[i] = random.Uint64N(50)
			if rows[i] = keys[i]; lists[0].keyed && kind == put {
				rows[i] = random.Uint64N(4)
			}
		}
		for _, l := range lists {
			txn.add(l, kind, keys, rows)
		}
		if random.IntN(4) > 0 {
			txn.Committed()
		}
	}
}

func TestAFoldChangesNothingThatAListSaysWhereverItStops(t *testing.T) {
	t.Parallel()
	ended, end := context.WithCancel(t.Context())
	end()
	stops := []func(*List){
		func(*List) {},
		func(l *List) { must(t, l.Fold(ended, newSorter(t))) },
		func(l *List) { must(t, os.WriteFile(l.file(folded), []byte("half"), 0o600)) },
		func(l *List) { must(t, l.writeFolded(t.Context(), newSorter(t))) },
		func(l *List) {
			must(t, l.writeFolded(t.Context(), newSorter(t)))
			must(t, os.Remove(l.file(frozen)))
		},
		func(l *List) { must(t, l.Fold(t.Context(), newSorter(t))) },
	}
	for _, keyed := range []bool{true, false} {
		random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
		l, unfolded := &List{path: filepath.Join(dir, "a"), keyed: keyed}, &List{path: filepath.Join(dir, "b"), keyed: keyed}
		wantSame := func(stop int) {
			if got, want := says(t, l), says(t, unfolded); len(want) == 0 || !reflect.DeepEqual(got, want) {
				t.Fatalf("keyed %v, stop %d: got %v, want %v", keyed, stop, got, want)
			}
		}
		scribble(random, Loaded, l, unfolded)
		for i, stop := range stops {
			scribble(random, Changed, l, unfolded)
			must(t, os.Rename(l.file(Changed), l.file(frozen)))
			stop(l)
			wantSame(i)
			written := make(chan struct{})
			due := l.Freeze()
			go func() {
				defer close(written)
				scribble(random, Changed, l, unfolded)
			}()
			if due {
				must(t, l.Fold(t.Context(), newSorter(t)))
			}
			<-written
			wantSame(i)
		}
		if got, was := l.size(Loaded), unfolded.size(Changed); got > was/4 {
			t.Errorf("keyed %v: %d bytes were folded into %d", keyed, was, got)
		}
	}
}

func TestOnlyChangesThatHaveOutgrownTheLoadAreFolded(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		loaded, changed int64
		due             bool
	}{{0, leastFolded - 1, false}, {0, leastFolded, true}, {2 * leastFolded, leastFolded, false}, {2 * leastFolded, 2 * leastFolded, true}} {
		l := &List{path: filepath.Join(t.TempDir(), "a")}
		for part, size := range map[Part]int64{Loaded: c.loaded, Changed: c.changed} {
			appendTo(l.file(part), nil)
			must(t, os.Truncate(l.file(part), size))
		}
		if l.Freeze() != c.due || !l.HasChanges() {
			t.Errorf("%+v: got the opposite, or a list with no changes", c)
		}
	}
}

func TestAFoldThatFailsFreesItsSpace(t *testing.T) {
	t.Parallel()
	l := &List{path: filepath.Join(t.TempDir(), "a")}
	scribble(rand.New(rand.NewPCG(1, 2)), Loaded, l)
	scribble(rand.New(rand.NewPCG(3, 4)), frozen, l)
	noDirectory := l.file(Loaded)
	if err := l.Fold(t.Context(), spill.NewSorter(noDirectory, 0)); err == nil || l.Has(Loaded) || l.Has(frozen) || l.Has(folded) {
		t.Errorf("got %v, or a part was left", err)
	}
}
