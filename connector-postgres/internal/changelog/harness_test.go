package changelog_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

var limits = registry.BatchLimits{Rows: 5000, Bytes: 4 << 20}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, db *pgtest.Database) *source.Source {
	src := source.New(db.Open(), source.Settings{Connection: "old", Snapshot: true, StateSchema: "_ferry"})
	t.Cleanup(src.CloseStreams)
	return src
}

// follower plays the engine's part.
type follower struct {
	*source.Source
	t   testing.TB
	log registry.Log
	at  registry.Position
}

// plan selects, in one form, each entity's key or else all its fields.
func plan(t testing.TB, db *pgtest.Database, form registry.Form, names ...string) *follower {
	t.Helper()
	f := &follower{Source: open(t, db), t: t, log: registry.Log{Run: "Run-1"}}
	f.discover(form, names...)
	return f
}

func (f *follower) discover(form registry.Form, names ...string) {
	f.t.Helper()
	var requests []registry.EntityRequest
	for _, name := range names {
		requests = append(requests, registry.EntityRequest{Name: name, All: true, Live: true})
	}
	entities, err := f.Discover(f.t.Context(), requests)
	must(f.t, err)
	f.log.Entries = nil
	for _, entity := range entities {
		f.log.Entries = append(f.log.Entries, registry.LogEntry{Entity: entity, Selections: selections(entity, form, entity.Key)})
	}
}

func selections(entity registry.Entity, form registry.Form, only []string) (all []registry.Selection) {
	for _, field := range entity.Fields {
		if len(only) == 0 || slices.Contains(only, field.Name) {
			selection := registry.Selection{Path: []string{field.Name}, Form: form, Type: field.Type, Native: field.Native}
			if form == registry.FormNative {
				selection.Type = registry.Type{Kind: registry.KindOpaque}
			}
			all = append(all, selection)
		}
	}
	return all
}

func follow(t testing.TB, db *pgtest.Database, names ...string) *follower {
	t.Helper()
	return plan(t, db, registry.FormTyped, names...).open()
}

func (f *follower) open() *follower {
	f.t.Helper()
	var err error
	f.at, err = f.OpenLog(f.t.Context(), f.log, func(string) {})
	must(f.t, err)
	return f
}

// read takes a round's changes, as sorted lines such as "t dirty 1", and moves the position.
func (f *follower) read(round registry.Round) (lines []string, _ error) {
	next, err := round.Changes(f.t.Context(), func(c registry.Changed) error {
		entry := f.log.Entries[c.Entry]
		if c.Kind == registry.AllDirty {
			lines = append(lines, entry.Entity.Name+" all")
		}
		for _, row := range pgtest.Spell(entry.Selections, c.Batch) {
			lines = append(lines, entry.Entity.Name+" "+[]string{"dirty", "added", "removed"}[c.Kind]+" "+row)
		}
		return nil
	})
	if err == nil {
		f.at = next
	}
	slices.Sort(lines)
	return lines, err
}

// try runs a round and acknowledges it.
func (f *follower) try() ([]string, error) {
	round, err := f.BeginRound(f.t.Context(), f.log, f.at)
	if err != nil {
		return nil, err
	}
	defer round.Close()
	lines, err := f.read(round)
	if err != nil {
		return nil, err
	}
	return lines, f.Acknowledge(f.t.Context(), f.log, f.at)
}

func (f *follower) want(want ...string) {
	f.t.Helper()
	got, err := f.try()
	must(f.t, err)
	same(f.t, got, want)
}

func (f *follower) wantLost(cause string) {
	f.t.Helper()
	for range 2 { // it stays lost
		if lines, err := f.try(); !errors.Is(err, registry.ErrHistoryLost) || !strings.Contains(err.Error(), cause) {
			f.t.Fatalf("got %q and %v; want lost history, with %q", lines, err, cause)
		}
	}
}

func wantRefusal(t testing.TB, err error, parts ...string) {
	t.Helper()
	refusal, ok := errors.AsType[registry.Refusal](err)
	if !ok {
		t.Fatalf("got %v, not a refusal", err)
	}
	for _, part := range parts {
		if !slices.ContainsFunc(refusal, func(p registry.Problem) bool { return strings.Contains(p.Message+"\n"+p.Help, part) }) {
			t.Errorf("the refusal lacks %q: %+v", part, []registry.Problem(refusal))
		}
	}
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	if got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("got %d:\n%.2000s\nwant %d:\n%.2000s", len(got), strings.Join(got, "\n"), len(want), strings.Join(want, "\n"))
	}
}

// rows reads an entry's selections, in a snapshot if one is given.
func (f *follower) rows(entry int, snapshot string) (rows []string) {
	f.t.Helper()
	e := f.log.Entries[entry]
	must(f.t, f.Read(f.t.Context(), registry.ReadRequest{Entity: e.Entity, Selections: e.Selections, Snapshot: snapshot, Limits: limits},
		func(batch registry.Batch) error {
			rows = append(rows, pgtest.Spell(e.Selections, batch)...)
			return nil
		}))
	return rows
}

// eventually waits until a query gives true, and does something in between.
func eventually(t testing.TB, db *pgtest.Database, query string, between func()) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); db.Text(query) != "t"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never true: %s", query)
		}
		if between != nil {
			between()
		}
	}
}

const (
	ourSlot        = " FROM pg_replication_slots WHERE database = current_database()"
	ourPublication = "(SELECT min(pubname::text) FROM pg_publication WHERE pubname LIKE 'ferry%')"
)
