package sink

import (
	"reflect"
	"testing"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

func TestAFingerprintDependsOnAllButTheID(t *testing.T) {
	want := fingerprint(marshal(server.Command("_id", 1, "a", 1, "b", "x")))
	for _, test := range []struct {
		fields []any
		same   bool
	}{
		{[]any{"_id", "another", "a", 1, "b", "x"}, true},
		{[]any{"a", 1, "_id", 1, "b", "x"}, true},
		{[]any{"_id", 1, "b", "x", "a", 1}, false},
		{[]any{"_id", 1, "a", int64(1), "b", "x"}, false},
		{[]any{"_id", 1, "a", 1}, false},
	} {
		if same := fingerprint(marshal(server.Command(test.fields...))) == want; same != test.same {
			t.Errorf("%v: the same fingerprint is %t", test.fields, same)
		}
	}
}

func TestChangesAreReadAsTheyWereSaved(t *testing.T) {
	changes := []change{
		{id: rawbson.StringOf("new"), written: 1 << 63},
		{id: rawbson.Wrap("o", rawbson.StringOf("w")), written: 2, deletes: true, old: marshal(server.Command("_id", 1))},
		{id: rawbson.Value{Type: rawbson.Null, Data: []byte{}}},
	}
	if got := decodeChanges(encodeChanges(changes)); !reflect.DeepEqual(got, changes) {
		t.Errorf("got %v, want %v", got, changes)
	}
}
