package plan

import (
	"slices"
	"testing"
)

func TestASharedSequenceIsOneGenerator(t *testing.T) {
	m := IDMap{Targets: []IDTarget{
		{Sink: "a", Name: "plain"},
		{Sink: "a", Name: "users", Generates: true, generator: "ids"},
		{Sink: "a", Name: "profiles", Generates: true, generator: "ids"},
		{Sink: "b", Name: "elsewhere", Generates: true, generator: "ids"},
		{Sink: "c", Name: "unnamed", Generates: true},
		{Sink: "c", Name: "unnamed too", Generates: true},
	}}
	var got []string
	for _, target := range m.Generators() {
		got = append(got, target.Name)
	}
	if want := []string{"users", "elsewhere", "unnamed", "unnamed too"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
