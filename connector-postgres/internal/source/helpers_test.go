package source_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

func open(db *pgtest.Database) *source.Source {
	return source.New(db.Open(), source.Settings{Snapshot: true, StateSchema: "_ferry"})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func discover(t testing.TB, src *source.Source, name string) registry.Entity {
	t.Helper()
	entities, err := src.Discover(t.Context(), []registry.EntityRequest{{Name: name, All: true}})
	must(t, err)
	return entities[0]
}

func refusal(t testing.TB, src *source.Source, names ...string) registry.Refusal {
	t.Helper()
	var requests []registry.EntityRequest
	for _, name := range names {
		requests = append(requests, registry.EntityRequest{Name: name, All: true})
	}
	_, err := src.Discover(t.Context(), requests)
	refusal, ok := errors.AsType[registry.Refusal](err)
	if !ok {
		t.Fatalf("discovering %q gave %v, not a refusal", names, err)
	}
	return refusal
}

// request asks for the named fields, or else all, two rows to a batch.
func request(entity registry.Entity, form registry.Form, fields ...string) registry.ReadRequest {
	r := registry.ReadRequest{Entity: entity, Limits: registry.BatchLimits{Rows: 2, Bytes: 1 << 20}}
	for _, field := range entity.Fields {
		if len(fields) > 0 && !slices.Contains(fields, field.Name) {
			continue
		}
		selection := registry.Selection{Path: []string{field.Name}, Form: form, Type: field.Type, Native: field.Native}
		if form == registry.FormNative {
			selection.Type = registry.Type{Kind: registry.KindOpaque}
		}
		r.Selections = append(r.Selections, selection)
	}
	return r
}

func readBatches(t testing.TB, src *source.Source, r registry.ReadRequest) (batches []registry.Batch) {
	t.Helper()
	must(t, src.Read(t.Context(), r, func(batch registry.Batch) error {
		batches = append(batches, batch)
		return nil
	}))
	return batches
}

func readRows(t testing.TB, src *source.Source, r registry.ReadRequest) []string {
	t.Helper()
	return pgtest.Spell(r.Selections, readBatches(t, src, r)...)
}

func sameRows(t testing.TB, got, want []string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("of %d rows for %d, one is\n%.400q, want\n%.400q", len(got), len(want), got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
}

func discard(registry.Batch) error { return nil }
