package config_test

import (
	"strings"
	"testing"
)

func TestANewcomersMistakeGetsOneErrorThatSaysWhatToWrite(t *testing.T) {
	const id, many = "          id: _id\n", "      - {entity: shop.lines, as: l, join: {cardinality: many, keys: {a: b}}}\n"
	target := func(line string) files {
		return targets("      t:\n        columns: {id: _id}\n        " + line + "\n")
	}
	for _, c := range []struct {
		changes files
		says    string
	}{
		{columns("          a: {expr: concat(a, b, c), type: text}\n"), "put the whole expression in double quotes"},
		{columns(id + "          a:\n"), "leave the line out"},
		{columns("          a: {expr: a, references: users(id)}\n"), "with no column"},
		{columns("          a: {type: text}\n"), "`a: {columns: {...}}`"},
		{target("unwind: items"), "write `unnest`"},
		{target("explode: items"), "explode: items"},
		{target("mode: upsert"), "beside `sink`"},
		{target("dedupe: name"), "`dedupe: {order_by: [...]}`"},
		{target("key: [order_number]"), "not the source's fields"},
		{flows(flowHead + "    on_error: dead_letter\n" + flowTail), "runtime.yaml"},
		{flows("  - name: orders\n    from: books\n    sink: warehouse\n" + flowTail), "`shop.books`"},
		{joined("      - {entity: shop.lines, as: l, join: {cardinality: one, on: l.a = o.b}}\n", id), "field on the left"},
		{joined("      - {entity: shop.lines, as: l, join: {keys: {a: b}}}\n", id), "at most one row can match"},
		{joined(many, "          a: {nest: lines, expr: sku}\n"), "alias, `l`"},
		{joined(many, "          a: {nest: o, expr: sku}\n"), "`cardinality: many`"},
	} {
		result := validate(t, with(c.changes).write(t), nil, nil)
		if printed := result.printed(false); len(result.problems) != 1 || !strings.Contains(printed, c.says) || strings.Contains(printed, "***") {
			t.Errorf("want one error with %q, got\n%s", c.says, printed)
		}
	}
}

func TestASecretInATargetStaysHidden(t *testing.T) {
	for _, line := range []string{"password: zq9", "salt: zq9", "conn: host=h password=zq9", "email: md5(email || 'zq9')"} {
		result := validate(t, with(targets("      t:\n        columns: {id: _id}\n        "+line+"\n")).write(t), nil, nil)
		if printed := result.printed(false); !strings.Contains(printed, ": ***") || strings.Contains(printed, "zq9") {
			t.Error(printed)
		}
	}
}
