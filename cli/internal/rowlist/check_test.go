package rowlist

import (
	"strings"
	"testing"
)

func TestWhatAKeyMayHold(t *testing.T) {
	t.Parallel()
	// A write is its kind, its row and its outcome. So "+a!" is a committed put of the row a.
	for _, c := range []struct {
		keyed             bool
		writes, target    string
		unlisted, missing int64
	}{
		{true, "+a! +b!", "b", 0, 0},
		{true, "+a! +b!", "a", 1, 0},
		{true, "+a! +b?", "a", 0, 0},
		{true, "+a! +b?", "b", 0, 0},
		{true, "+a! +b?", "", 0, 1},
		{true, "+a? +b? +c!", "b", 1, 0},
		{true, "+a?", "", 0, 0},
		{true, "+a! -a!", "a", 1, 0},
		{true, "+a! -a?", "a", 0, 0},
		{true, "+a! -a?", "", 0, 0},
		{true, "", "a", 1, 0},
		{false, "+a! +a! +a! -a!", "aa", 0, 0},
		{false, "+a! +a! +a! -a!", "aaa", 1, 0},
		{false, "+a! +a! +a?", "a", 0, 1},
		{false, "+a! +a! -a?", "a", 0, 0},
		{false, "+a? +a!", "aa", 1, 0},
		{false, "+a? +a! -a!", "a", 1, 0},
		{false, "+a? +a? -a!", "a", 0, 0},
	} {
		state, unlisted := newKeyState(c.keyed), int64(0)
		for write := range strings.FieldsSeq(c.writes) {
			state.apply(write[0], write[2] == committed, uint64(write[1]))
		}
		for _, row := range c.target {
			if !state.take(uint64(row)) {
				unlisted++
			}
		}
		if missing := state.least; unlisted != c.unlisted || missing != c.missing {
			t.Errorf("%+v: got %d unlisted and %d missing", c, unlisted, missing)
		}
	}
}
