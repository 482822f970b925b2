package scaffold

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

func scalarField(name string, kind profile.Type) *profile.Field {
	return &profile.Field{Name: name, Path: name, Present: 5, Types: []profile.TypeCount{{Type: kind, Count: 5}}}
}

func objectField(name string, fields ...*profile.Field) *profile.Field {
	f := scalarField(name, profile.Object)
	f.Fields = fields
	return f
}

func arrayField(name string, fields ...*profile.Field) *profile.Field {
	f := scalarField(name, profile.Array)
	f.Elements = objectField("", fields...)
	return f
}

// fitUsers fits the collection `users` to some tables, and returns the expression of each "table.column".
// A table is written as "name column column>table". Its key is `id`, and a column with ">" has a foreign key.
func fitUsers(t *testing.T, fields []*profile.Field, tables ...string) map[string]string {
	t.Helper()
	users := core.Entity{Name: "users", Schemaless: true, Key: []string{documentID}, KeyUnique: true}
	fields = append(fields, scalarField(documentID, profile.ObjectID))
	for _, field := range fields {
		users.Fields = append(users.Fields, core.Field{Name: field.Name})
	}
	var listings []core.Listing
	var targets []core.Entity
	for _, table := range tables {
		parts := strings.Fields(table)
		target := core.Entity{Name: parts[0], Key: []string{"id"}, Fields: []core.Field{{Name: "id", Type: core.Type{Kind: core.KindInt64}}}}
		for _, part := range parts[1:] {
			name, to, refers := strings.Cut(part, ">")
			field := core.Field{Name: name, Type: core.Type{Kind: core.KindText}}
			if refers {
				field.Type.Kind = core.KindInt64
				target.Rules = append(target.Rules, core.Rule{RuleID: core.RuleID{Kind: core.ForeignKeys}, Fields: []string{name}, ForeignKey: &core.ForeignKey{Entity: to, Fields: []string{"id"}}})
			}
			target.Fields = append(target.Fields, field)
		}
		listings, targets = append(listings, core.Listing{Name: parts[0], Target: parts[0]}), append(targets, target)
	}
	p, seen := &Project{}, &profile.Profile{Entities: []*profile.Entity{{Name: "users", Records: 5, Fields: fields}}}
	if err := p.Fit([]core.Listing{{Name: "users", Target: "users"}}, []core.Entity{users}, seen, listings, targets); err != nil {
		t.Fatal(err)
	}
	exprs := map[string]string{"alias": p.designed[0].alias}
	for _, table := range p.designed[0].tables {
		for _, c := range table.columns {
			exprs[table.name+"."+c.name] = c.expr
		}
	}
	return exprs
}

func wantExprs(t *testing.T, got, want map[string]string) {
	t.Helper()
	for column, expr := range want {
		if written, found := got[column]; !found || written != expr {
			t.Errorf("%s is %q, want %q; all are %v", column, written, expr, got)
		}
	}
}

func TestOnlyAColumnNamedForTheGrandparentTakesItsKey(t *testing.T) {
	got := fitUsers(t, []*profile.Field{arrayField("orders", scalarField("status", profile.String), arrayField("items", scalarField("sku", profile.String)))},
		"users", "orders user_id>users status", "items order_id>orders sku user_id>users packed_by>users")
	wantExprs(t, got, map[string]string{"items.order_id": "$parent.id", "items.user_id": "$parent.user_id", "items.packed_by": ""})
}

func TestOnlyAColumnNamedForTheOuterRowTakesItsKey(t *testing.T) {
	for columns, want := range map[string]map[string]string{
		"quoted_id>comments parent_id>comments": {"comments.quoted_id": "", "comments.parent_id": "$outer.id"},
		"reply_to>comments":                     {"comments.reply_to": "$outer.id"},
		"comment_id>comments":                   {"comments.comment_id": "$outer.id"},
		"duplicate_of>comments":                 {"comments.duplicate_of": ""},
	} {
		comments := arrayField("comments", scalarField("body", profile.String), scalarField("replies", profile.Array))
		comments.Tree = &profile.Tree{Via: "replies"}
		wantExprs(t, fitUsers(t, []*profile.Field{comments}, "users", "comments user_id>users body "+columns), want)
	}
}

func TestTheRecordsAliasHidesNoFieldOfAnElement(t *testing.T) {
	titles := objectField("titles")
	titles.Map = &profile.Map{Names: scalarField("", profile.String), Values: scalarField("", profile.String)}
	got := fitUsers(t, []*profile.Field{scalarField("name", profile.String), titles, arrayField("plays", objectField("record", scalarField("name", profile.String)))},
		"users name", "titles user_id>users locale value", "plays user_id>users record_name")
	wantExprs(t, got, map[string]string{"plays.record_name": "record.name", "alias": "record_2"})
}

func TestPooledFieldsHaveNoRangeOfJustTheFirst(t *testing.T) {
	seconds, millis := scalarField("a", profile.Int), scalarField("b", profile.Int)
	seconds.Types[0].Min, seconds.Types[0].Max = "1700000000", "1700000000"
	millis.Types[0].Min, millis.Types[0].Max = "1700000000000", "1700000000000"
	if expr, notes := toTime(&value{Field: pooled("x.*", []*profile.Field{seconds, millis}), expr: "x"}); strings.Contains(expr, "_timestamp") || len(notes) != 1 {
		t.Errorf("seconds and milliseconds are read by %s, with %q", expr, notes)
	}
}
