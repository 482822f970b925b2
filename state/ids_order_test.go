package state_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestAKnownKeyAtEitherEndOfABatchKeepsItsID(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store, long := t.Context(), b.open(), strings.Repeat("k", 100)
		exact := store.(registry.IDStore)
		equal(t, must(store.IDs(ctx, "m", []string{"c", "d"}, 0)), []int64{1, 2})
		equal(t, must(exact.GiveIDs(ctx, "m", []string{"d", "e"}, []int64{3, 4})), []int64{2, 4})
		equal(t, must(exact.GiveIDs(ctx, "m", []string{"b", "c"}, []int64{5, 6})), []int64{5, 1})
		equal(t, must(exact.GiveIDs(ctx, "m", []string{long}, []int64{7})), []int64{7})
		equal(t, must(exact.GiveIDs(ctx, "m", []string{long}, []int64{8})), []int64{7})
		equal(t, must(exact.FindIDs(ctx, "m", []string{"x", "y"})), []int64{0, 0})
		equal(t, must(exact.FindIDs(ctx, "m", []string{"a", "b"})), []int64{0, 5})
		least, greatest, count, err := store.(registry.IDCounter).CountIDs(ctx, "m")
		check(t, err)
		equal(t, []int64{least, greatest, count}, []int64{1, 7, 5})
	})
}
