package profile

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferry-migrate/ferry/core"
)

// documents is a schemaless source of collections of Extended JSON. It deals the records out among its partitions.
type documents struct {
	core.Source
	collections map[string][]string
	partitions  int
	read        atomic.Int64
}

func (d *documents) Partition(context.Context, core.Entity, core.PartitionGoal) (parts []core.Partition, _ error) {
	for i := range d.partitions {
		parts = append(parts, core.Partition{Bounds: fmt.Append(nil, i)})
	}
	return parts, nil
}

func (d *documents) Read(_ context.Context, request core.ReadRequest, emit func(core.Batch) error) error {
	batcher := core.NewBatcher(core.TypesOf(request.Selections), request.Limits, emit)
	for i, document := range d.collections[request.Entity.Name] {
		if bounds := request.Partition.Bounds; bounds != nil && fmt.Sprint(i%d.partitions) != string(bounds) {
			continue
		}
		if path := request.Selections[0].Path; path != nil {
			document = string(core.JSON(document).Member(path[0]))
		}
		d.read.Add(1)
		batcher.Columns[0].Text(document)
		if err := batcher.EndRow(len(document)); err != nil {
			return err
		}
	}
	return batcher.Flush()
}

// take profiles all the collections. With partitions, each claims to be large enough to be cut.
func (d *documents) take(t testing.TB, request Request) *Profile {
	t.Helper()
	request.Source, request.Scratch = d, t.TempDir()
	for _, name := range slices.Sorted(maps.Keys(d.collections)) {
		entity := core.Entity{Name: name, Schemaless: true, Key: []string{"_id"}, Fields: []core.Field{{Name: "_id"}}, Rows: int64(len(d.collections[name]))}
		if d.partitions > 0 {
			entity.Rows = 1_000_000
		}
		request.Names, request.Entities = append(request.Names, name), append(request.Entities, entity)
	}
	p, err := Take(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func takeOf(t testing.TB, collections map[string][]string) *Profile {
	t.Helper()
	return (&documents{collections: collections}).take(t, Request{})
}

func repeat(count int, document func(i int) string) (all []string) {
	for i := range count {
		all = append(all, document(i))
	}
	return all
}

func hex(collection, i int) string { return fmt.Sprintf(`"%08x%016x"`, 0xabc00000+collection, i) }
func oid(collection, i int) string { return `{"$oid":` + hex(collection, i) + `}` }

func fieldAt(t testing.TB, e *Entity, path string) *Field {
	t.Helper()
	for f := range e.shown() {
		if f.Path == path {
			return f
		}
	}
	t.Fatalf("there is no field %s among %s", path, paths(e))
	return nil
}

func paths(e *Entity) string {
	var all []string
	for f := range e.shown() {
		all = append(all, f.Path)
	}
	return strings.Join(all, " ")
}

func asJSON[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s:\n got %v\nwant %v", what, got, wanted)
	}
}
