package spill

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func randomRecords(n int) [][2]string {
	random := rand.New(rand.NewPCG(1, 2))
	records := make([][2]string, n)
	for i := range records {
		key := strings.Repeat("\x00", random.IntN(3)*9) + fmt.Sprint(random.IntN(n/3))
		records[i] = [2]string{key[:random.IntN(len(key)*20)%(len(key)+1)], strings.Repeat("v", random.IntN(40))}
		if i%2000 == 7 {
			records[i][1] = strings.Repeat("large", 30_000)
		}
	}
	return records
}

func TestSortScanAndFindAtAnyMemory(t *testing.T) {
	records := randomRecords(12_000)
	want := slices.SortedFunc(slices.Values(records), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	byKey := map[string][]string{"absent": nil, "\x01": nil}
	for _, r := range want {
		byKey[r[0]] = append(byKey[r[0]], r[1])
	}
	for _, memory := range []int64{1, 700 << 10, 64 << 20} {
		dir := filepath.Join(t.TempDir(), "spill")
		sorter := NewSorter(dir, memory)
		var adders sync.WaitGroup
		for part := range slices.Chunk(records, 4000) {
			adders.Go(func() {
				for _, r := range part {
					must(t, sorter.Add([]byte(r[0]), []byte(r[1])))
				}
			})
		}
		adders.Wait()
		table, err := sorter.Sort(t.Context())
		must(t, err)
		sorter.Close()

		var got [][2]string
		must(t, table.Scan(t.Context(), func(key, value []byte) error {
			got = append(got, [2]string{string(key), string(value)})
			return nil
		}))
		if !slices.Equal(got, want) {
			t.Errorf("memory %d: the scan differs from a sort", memory)
		}
		for key, values := range byKey {
			var found []string
			must(t, table.Find([]byte(key), func(value []byte) error {
				found = append(found, string(value))
				return nil
			}))
			if !slices.Equal(found, values) {
				t.Fatalf("memory %d: key %q has %d values, want %d", memory, key, len(found), len(values))
			}
		}
		table.Close()
		left, err := os.ReadDir(dir)
		if inMemory := memory > 1<<20; inMemory != errors.Is(err, os.ErrNotExist) || len(left) > 0 {
			t.Errorf("memory %d: the directory holds %v, %v", memory, left, err)
		}
	}
}

func TestIndexStaysWithinItsLimit(t *testing.T) {
	index := sparseIndex{stride: 10, limit: 1000}
	for i := range int64(10_000) {
		index.note(fmt.Appendf(nil, "%06d", i), i*10)
	}
	if size := len(index.keys) + markSize*len(index.marks); size > 1000 {
		t.Errorf("the index takes %d bytes", size)
	}
	if at := index.before([]byte("005000")); at >= 50_000 || at < 50_000-index.stride {
		t.Errorf("the search starts at %d, with a stride of %d", at, index.stride)
	}
}

func TestFailures(t *testing.T) {
	fill := func(s *Sorter) (err error) {
		for i := 0; i < 5000 && err == nil; i++ {
			err = s.Add(fmt.Append(nil, i), nil)
		}
		return err
	}
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	sorter := NewSorter(file, 1)
	if err := fill(sorter); err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("a directory that can't be made gave %v", err)
	}
	if _, err := sorter.Sort(t.Context()); err == nil {
		t.Error("Sort hid the lost records")
	}

	sorter = NewSorter(t.TempDir(), 1)
	must(t, fill(sorter))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sorter.Sort(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled sort gave %v", err)
	}
	if sorter.Add(nil, nil) == nil {
		t.Error("a finished sorter took a record")
	}
}
