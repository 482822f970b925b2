package settle

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

func TestMentionsSortByRoleAndPriorityAndDecode(t *testing.T) {
	// The numbers fall as the mentions rise, since the order in which records arrive must not matter.
	inOrder := []struct {
		mention
		priority string
	}{
		{mention{role: candidate, record: 900, slot: 901, flow: 1, rowPlace: rowPlace{2, 3}, hash: []byte("h"), name: []byte(`"z"`)}, "a\x00"},
		{mention{role: candidate, record: 5, slot: 6, hash: []byte("i"), name: []byte("7")}, "ab\x00"},
		{mention{role: provider, record: 3, slot: 4}, ""},
		{mention{role: existing}, ""},
		{mention{role: referrer, slot: 1, drops: true}, ""},
		{mention{role: referrer, slot: 2, toParent: true}, ""},
	}
	var encoded [][]byte
	for _, want := range inOrder {
		data := want.append(nil, []byte(want.priority))
		var got mention
		if got.read(data); !reflect.DeepEqual(got, want.mention) {
			t.Errorf("decoded %+v, want %+v", got, want.mention)
		}
		encoded = append(encoded, data)
	}
	if !slices.IsSortedFunc(encoded, bytes.Compare) {
		t.Errorf("out of order: %q", encoded)
	}
}
