package spill

import (
	"slices"
	"testing"
)

func TestDrainIsInOrderAtAnyMemory(t *testing.T) {
	records := randomRecords(12_000)
	want := slices.SortedFunc(slices.Values(records), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	for _, memory := range []int64{1, 700 << 10, 64 << 20} {
		sorter := NewSorter(t.TempDir(), memory)
		for _, r := range records {
			must(t, sorter.Add([]byte(r[0]), []byte(r[1])))
		}
		var got [][2]string
		must(t, sorter.Drain(t.Context(), func(key, value []byte) error {
			got = append(got, [2]string{string(key), string(value)})
			return nil
		}))
		if !slices.Equal(got, want) {
			t.Errorf("memory %d: the records differ from a sort", memory)
		}
	}
}
