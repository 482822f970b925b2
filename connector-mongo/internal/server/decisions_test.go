package server

import (
	"math/rand/v2"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

func TestWhatCountsAsAReinsert(t *testing.T) {
	a, b := rawbson.StringOf("a"), rawbson.StringOf("A")
	one, oneAsDouble := rawbson.Value{Type: rawbson.Int32, Data: rawbson.AppendInt32(nil, 1)}, rawbson.Value{Type: rawbson.Double, Data: rawbson.AppendDouble(nil, 1)}
	collated := Collection{Options: rawbson.Wrap("collation", rawbson.Wrap("locale", rawbson.StringOf("en"))).Data}
	for name, test := range map[string]struct {
		of     Collection
		events []Event
		want   bool
	}{
		"the same id":                  {events: []Event{{ID: a}, {ID: b, Insert: true}, {ID: a, Insert: true}}, want: true},
		"another id":                   {events: []Event{{ID: a}, {ID: b, Insert: true}}},
		"another id under a collation": {of: collated, events: []Event{{ID: a}, {ID: b, Insert: true}}, want: true},
		"another type of number":       {events: []Event{{ID: one}, {ID: oneAsDouble, Insert: true}}, want: true},
		"a later transaction":          {events: []Event{{ID: a}, {ID: a, Insert: true, Time: bson.Timestamp{T: 1}}}},
		"an insert, then its deletion": {events: []Event{{ID: a, Insert: true}, {ID: a}}},
	} {
		visit := failOnReinsert(test.of)
		if got := slices.ContainsFunc(test.events, func(event Event) bool { return visit(event) != nil }); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestOnlyRandomIDsAreScattered(t *testing.T) {
	rising := make([]int64, probedDocuments)
	for i := range rising {
		rising[i] = int64(i)
	}
	falling, shuffled := slices.Clone(rising), slices.Clone(rising)
	slices.Reverse(falling)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	got := []bool{scattered(rising, 8), scattered(falling, 8), scattered(shuffled[:10], 8), scattered(shuffled, 8)}
	if want := []bool{false, false, false, true}; !slices.Equal(got, want) {
		t.Errorf("rising, falling, too few and shuffled: got %v, want %v", got, want)
	}
}
