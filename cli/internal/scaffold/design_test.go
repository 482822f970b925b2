package scaffold

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

func TestSnake(t *testing.T) {
	for name, want := range map[string]string{
		"createdAt": "created_at", "HTTPServer": "http_server", "avatarURLs": "avatar_urls", "userID": "user_id", "_id": "id", "e-mail address": "e_mail_address",
		"address2Line": "address2_line", "2fa": "_2fa", "User": "user_", "order": "order_", "ÜberÄrger": "über_ärger", "注文": "注文", "$%": "",
	} {
		if got := snake(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestNamesMatchAcrossStylesAndPlurals(t *testing.T) {
	for pair := range strings.FieldsSeq(`users=User categories=Category addresses=address statuses=Status boxes=Box movies=Movie people=Person
		blogposts=BlogPost order_items=OrderItem courses=Course classes=class ids=id news=News buses=bus post≠Poster user≠username cases≠car`) {
		a, b, same := strings.Cut(pair, "=")
		if !same {
			a, b, _ = strings.Cut(pair, "≠")
		}
		if phraseOf(a).is(phraseOf(b)) != same {
			t.Errorf("%s: %q and %q", pair, phraseOf(a), phraseOf(b))
		}
	}
}

func TestATimeThatIsInDoubtIsNotGuessed(t *testing.T) {
	texts := []profile.TypeCount{{Type: profile.String, Count: 2}}
	date := func(format, or string) profile.ShapeCount {
		return profile.ShapeCount{Shape: profile.ShapeDate, Format: format, Or: or, Count: 1}
	}
	for name, field := range map[string]*profile.Field{
		"either order":  {Types: texts, Shapes: []profile.ShapeCount{date("DD/MM/YYYY", "MM/DD/YYYY")}},
		"both orders":   {Types: texts, Shapes: []profile.ShapeCount{date("DD/MM/YYYY", ""), date("MM/DD/YYYY", "")}},
		"years":         {Types: []profile.TypeCount{{Type: profile.Int, Count: 2, Min: "1999", Max: "2024"}}},
		"several units": {Types: []profile.TypeCount{{Type: profile.Int, Count: 2, Min: "1700000000", Max: "1700000000000"}}},
	} {
		if expr, notes := toTime(&value{Field: field, expr: "x"}); strings.Contains(expr, "_timestamp") || len(notes) != 1 {
			t.Errorf("%s: %s, with %q", name, expr, notes)
		}
	}
}

// oddWorld makes a source and a target out of a few names, so that many of them pair.
type oddWorld struct {
	*rand.Rand
	names   []string
	sources []core.Listing
	seen    *profile.Profile
}

func pick[T any](w *oddWorld, among []T) T { return among[w.IntN(len(among))] }

func (w *oddWorld) someNames() (some []string) {
	for range 1 + w.IntN(5) {
		if name := pick(w, w.names); !slices.Contains(some, name) {
			some = append(some, name)
		}
	}
	return some
}

func (w *oddWorld) field(name string, depth int) *profile.Field {
	f := &profile.Field{Name: name, Path: name, Present: 5, CaseClashes: int64(w.IntN(2)), Commonest: []profile.ValueCount{{Type: profile.String, Value: pick(w, w.names)}}}
	kind := pick(w, []profile.Type{profile.String, profile.ObjectID, profile.Int, profile.DBRef, profile.Timestamp})
	switch form := w.IntN(6); {
	case depth > 0 && form == 0, depth > 0 && name == "" && form < 4:
		kind, f.Fields = profile.Object, w.fields(depth-1)
	case depth > 0 && form < 3:
		if kind, f.Elements = profile.Array, w.field("", depth-1); len(f.Elements.Fields) > 1 && form == 1 {
			f.Tree = &profile.Tree{Via: f.Elements.Fields[0].Name}
		}
	case depth > 0 && form == 3:
		kind, f.Map = profile.Object, &profile.Map{Names: w.field("", 0), Values: w.field("", depth-1)}
	case form == 4:
		w.seen.References = append(w.seen.References, profile.Reference{
			Field: f, To: pick(w, w.sources).Name, ToField: documentID, Values: 5, Dangling: profile.Figure{Count: int64(w.IntN(2))},
		})
	}
	f.Types = []profile.TypeCount{{Type: kind, Count: 5}}
	return f
}

func (w *oddWorld) fields(depth int) (fields []*profile.Field) {
	for _, name := range w.someNames() {
		fields = append(fields, w.field(name, depth))
	}
	return fields
}

func (w *oddWorld) listings() (listings []core.Listing) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(w.someNames(), "tags")))) {
		if !isBlank(name) {
			listings = append(listings, core.Listing{Name: name, Target: name})
		}
	}
	return listings
}

func (w *oddWorld) entities() (entities []core.Entity) {
	for _, listing := range w.sources {
		entity := core.Entity{Name: listing.Name, Schemaless: true, KeyUnique: w.IntN(8) > 0, Key: []string{documentID}}
		fields := append(w.fields(3), w.field(documentID, 0))
		for _, field := range fields {
			entity.Fields = append(entity.Fields, core.Field{Name: field.Name})
		}
		entities, w.seen.Entities = append(entities, entity), append(w.seen.Entities, &profile.Entity{Name: listing.Name, Records: 5 + 5*int64(w.IntN(2)), Fields: fields})
	}
	return entities
}

func (w *oddWorld) tables(listings []core.Listing) (tables []core.Entity) {
	for _, listing := range listings {
		table, columns := core.Entity{Name: listing.Name}, w.someNames()
		table.Key = columns[:w.IntN(min(len(columns), 2)+1)]
		for _, name := range columns {
			field := core.Field{Name: name, NotNull: w.IntN(2) == 0}
			field.Type.Kind = pick(w, []core.Kind{core.KindText, core.KindText, core.KindInt64, core.KindUUID, core.KindJSON, core.KindTimestamp})
			if field.Type.Kind == core.KindText && w.IntN(3) == 0 {
				field.Type.Meaning = &core.Meaning{Kind: core.MeaningEnum, Labels: w.someNames()}
			}
			table.Fields = append(table.Fields, field)
			if kind := pick(w, []core.ObjectKind{core.Defaults, core.UniqueIndexes, core.GeneratedColumns, core.Checks, core.Checks}); w.IntN(2) == 0 {
				table.Rules = append(table.Rules, core.Rule{RuleID: core.RuleID{Kind: kind}, Fields: []string{name}, Fills: name, Constant: w.IntN(2) == 0})
			}
		}
		tables = append(tables, table)
	}
	for i := range tables {
		for _, field := range tables[i].Fields {
			if to := pick(w, tables); w.IntN(2) == 0 {
				key := &core.ForeignKey{Entity: to.Name, Fields: []string{to.Fields[0].Name}}
				tables[i].Rules = append(tables[i].Rules, core.Rule{RuleID: core.RuleID{Kind: core.ForeignKeys}, Fields: []string{field.Name}, ForeignKey: key})
			}
		}
	}
	return tables
}

func TestDesignedFlowsLoadWhateverTheNamesHold(t *testing.T) {
	dir, fitted := t.TempDir(), 0
	for seed := range uint64(200) {
		w := &oddWorld{Rand: rand.New(rand.NewPCG(seed, 5)), names: []string{"id", "name", "createdAt"}, seen: &profile.Profile{}}
		for range 4 {
			w.names = append(w.names, oddName(w.Rand))
		}
		w.sources = w.listings()
		entities, p := w.entities(), &Project{Source: &Endpoint{Name: "source"}, Target: &Endpoint{Name: "target"}}
		if listings := w.listings(); seed%4 == 0 {
			p.designed = remodel(&designer{crossing: true, normalize: true}, w.sources, entities, w.seen, Style{SnakeNames: w.IntN(2) == 0, IntegerIDs: w.IntN(2) == 0})
		} else if p.Fit(w.sources, entities, w.seen, listings, w.tables(listings)) == nil {
			fitted++
		}
		text := comments("", p.notes) + "flows:\n"
		for _, f := range p.designed {
			text += p.flowYAML(f)
		}
		for name, content := range map[string]string{
			"ferry.yaml": "version: 1\nname: odd\n", "connections.yaml": "connections: [{name: source, type: a}, {name: target, type: a}]", "flows/all.yaml": text,
		} {
			path := filepath.Join(dir, name)
			if _ = os.MkdirAll(filepath.Dir(path), 0o777); os.WriteFile(path, []byte(content), 0o666) != nil {
				t.Fatal("can't write", path)
			}
		}
		loaded, problems := config.Load(dir, config.Options{})
		for _, f := range loaded.Flows {
			problems.Add(shape.Validate(f)...)
		}
		for _, problem := range problems {
			if strings.HasSuffix(problem.Position.File, "all.yaml") && len(p.designed) > 0 {
				t.Errorf("seed %d: %s, at %s", seed, problem.Message, strings.Split(text, "\n")[problem.Position.Line-1])
			}
		}
	}
	if fitted < 100 {
		t.Errorf("only %d targets were fitted", fitted)
	}
}
