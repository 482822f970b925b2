package infer_test

import (
	"fmt"
	"reflect"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/infer"
)

func tallyOf(t *testing.T, documents ...string) *infer.Tally {
	t.Helper()
	tally := infer.NewTally([]string{"_id", "named"}, true)
	for _, text := range documents {
		var document bson.Raw
		if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
			t.Fatal(err)
		}
		tally.Add(document)
	}
	return tally
}

func TestAScanInPartsGivesWhatOneScanDoes(t *testing.T) {
	documents := []string{
		`{"_id":1,"z":1,"o":{"k":1},"l":[]}`, `{"_id":2,"y":"a","z":9007199254740993}`, `{"_id":3,"z":0.5,"o":{"j":true,"k":"x"},"l":[{"q":1}]}`,
		`{"_id":4,"named":1,"y":null,"l":[{"q":2.5}],"last":1}`,
	}
	want, _ := tallyOf(t, documents...).Fields()
	for cut := range documents {
		merged := tallyOf(t, documents[:cut]...)
		merged.Merge(tallyOf(t, documents[cut:]...))
		if got, open := merged.Fields(); open || !reflect.DeepEqual(got, want) {
			t.Errorf("cut at %d: got %+v, want %+v", cut, got, want)
		}
	}
}

func TestAFieldThatOnePartPassedOverIsNotTyped(t *testing.T) {
	var crowded, plain []string
	for i := range 5000 {
		crowded = append(crowded, fmt.Sprintf(`{"_id":1,"k%d":1}`, i))
		plain = append(plain, `{"_id":1,"v":1}`)
	}
	crowded = append(crowded, `{"_id":1,"v":"text"}`)
	for _, parts := range [][2][]string{{crowded, plain}, {plain, crowded}} {
		merged := tallyOf(t, parts[0]...)
		merged.Merge(tallyOf(t, parts[1]...))
		if fields, open := merged.Fields(); !open || len(fields) != 1 {
			t.Errorf("got %d fields, and open is %v", len(fields), open)
		}
	}
}
