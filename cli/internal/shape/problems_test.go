package shape_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

func TestProblems(t *testing.T) {
	sample := orders().sampled()
	sample.Name = "sample"
	all := append(cinema(), people(), orders(), sample, collection("empty", ""))
	in := func(entity, target string) string { return "from: db." + entity + "\nto: {t: " + target + "}\n" }
	const join = "from: [{entity: db.film}, {entity: db.role, as: r, join: {cardinality: many, keys: {%s}}}]\nto: {t: {unnest: r, columns: {pay: pay}}}"
	for _, c := range []struct {
		flow string
		code diag.Code
		text string
	}{
		{in("people", `{columns: {"*": {}, a: nmae}}`), diag.NoSuchField, "did you mean `name`?"},
		{in("orders", `{columns: {a: customer.nmae}}`), diag.NoSuchField, "did you mean `name`?"},
		{in("orders", `{columns: {a: items.sku}}`), diag.NoSuchField, "`items` is an array"},
		{in("orders", `{unnest: items, columns: {a: status}}`), diag.NoSuchField, "write `r.status`"},
		{in("orders", `{columns: {"*": {except: [stauts]}}}`), diag.NoSuchField, "did you mean `status`?"},
		{in("people", `{columns: {"*": {except: [nmae]}}}`), diag.NoSuchField, "did you mean `name`?"},
		{in("orders", `{columns: {a: missing(no.such)}}`), "", ""},
		{in("empty", `{unnest: list, columns: {a: no.such}}`), "", ""},
		{in("sample", `{columns: {a: refund}}`), diag.FieldNotSampled, "read as mixed"},
		{in("sample", `{columns: {"*": {}, a: refund}}`), diag.FieldNotSampled, "read as mixed"},
		{in("people", `{unnest: doc.pets, columns: {a: id}}`), diag.ShadowedField, "`$item.id`"},
		{in("people", `{columns: {a: $index}}`), diag.NameOutOfScope, "only under `unnest:`"},
		{in("people", `{columns: {a: $parent.id}}`), diag.NameOutOfScope, "with `parent:`"},
		{in("people", `{columns: {a: $param.laest}}`), diag.NameOutOfScope, "did you mean `least`?"},
		{in("award", `{columns: {a: $key}}`), diag.NameOutOfScope, "`award` has none"},
		{in("people", `{key: [nmae], columns: "*"}`), diag.BadTargetKey, "did you mean `name`?"},
		{in("people", `{key: [a], columns: {a: {expr: id, nullable: true}}}`), diag.BadTargetKey, "nullable"},
		{in("people", `{unnest: name, columns: {a: id}}`), diag.BadUnnest, "`name` is `text`"},
		{in("people", `{unnest: doc, columns: "*"}`), diag.BadStar, "`$item`"},
		{in("actor", `{columns: {"*": {except: [id, name]}}}`), diag.BadStar, "no columns"},
		{in("people", `{columns: {a: {expr: id, type: uuid}}}`), diag.ColumnMisfit, "`uuid`"},
		{in("people", `{columns: "*"}`) + "expect: {e: sum(t.name) > 0}", diag.BadAggregate, "`sum` can't take `text`"},
		{in("people", `{columns: "*"}`) + "expect: {e: sum(age) > 0}", diag.BadAggregate, "no target `age`"},
		{in("people", `{columns: "*"}`) + "expect: {e: t.age > 0}", diag.BadAggregate, "for each row"},
		{fmt.Sprintf(join, "film: title"), diag.JoinMisfit, "(title)::integer"},
		{fmt.Sprintf(join, "film: r.actor"), diag.JoinMisfit, "not joined yet"},
		{fmt.Sprintf(join, "nope: id"), diag.NoSuchField, "`role` has no field `nope`"},
		{cinemaFrom + "to: {t: {columns: {a: a.name}}}", diag.NameOutOfScope, "`nest: r`"},
		{cinemaFrom + "to: {t: {unnest: w, columns: {a: prize}}}", diag.NameOutOfScope, "`unnest: r`"},
		{cinemaFrom + "to: {t: {columns: {a: l}}}", diag.NameOutOfScope, "`l` is an entity"},
		{cinemaFrom + "to: {t: {columns: {a: {nest: r, order_by: [to_jsonb(pay)], columns: {p: pay}}}}}", diag.BadNest, "cast it"},
		{cinemaFrom + "to: {t: {columns: {a: {nest: r, columns: {w: {nest: w, columns: {p: prize}}}}}}}", diag.UnusedJoin, "`l`"},
	} {
		problems := newJob(t, c.flow, all...).compile()
		if c.code == "" && len(problems) == 0 {
			continue
		}
		if len(problems) != 1 || problems[0].Code != c.code || !strings.Contains(problems[0].Message+problems[0].Help, c.text) || problems[0].Line < 4 {
			t.Errorf("%s\ngave %+v\nwant %s with %q", c.flow, []diag.Diagnostic(problems), c.code, c.text)
		}
	}
}

func TestEachErrorShowsOnce(t *testing.T) {
	problems := newJob(t, `from: db.people
		where: nope
		to:
		  a: {key: [x], columns: {x: neither, y: nor + 1}}
		  b: {parent: a, columns: {x: $parent.x, y: $parent.y + 1, z: $parent.z}}
		expect: {e: sum(a.x) > 0}`, people()).compile()
	if len(problems) != 4 {
		t.Errorf("got %v", problems)
	}
}

func TestValidateFindsEverySyntaxError(t *testing.T) {
	j := newJob(t, `from: [{entity: db.film}, {entity: db.role, as: r, join: {cardinality: many, keys: {film: "id +"}}}]
		where: (
		to:
		  a: {unnest: ), where: 1 1, columns: {x: {expr: "'", type: txet}, n: {nest: r, where: +, order_by: [desc desc desc], columns: {y: a b}}}}
		expect: {e: count(}`, cinema()...)
	if problems := shape.Validate(j.flow); len(problems) != 10 {
		t.Errorf("got %d: %v", len(problems), problems)
	}
}

func TestValidateTakesAFlowWithNoSource(t *testing.T) {
	j := newJob(t, "from: db.people\nto: {t: {columns: {a: id, b: 1 +, c: $rest}}}", people())
	j.flow.From = nil
	if problems := shape.Validate(j.flow); len(problems) != 1 {
		t.Errorf("got %v", problems)
	}
}

func TestAnExistingColumnThatCannotFit(t *testing.T) {
	j := newJob(t, "from: db.people\nto: {t: {columns: {id: id}}}", people())
	j.plan = func(plan *core.TargetPlan) { plan.Columns[0].Type.Kind = core.KindUUID }
	if problems := j.compile(); len(problems) != 1 || problems[0].Code != diag.ColumnMisfit || j.program != nil {
		t.Errorf("got %v", problems)
	}
}

func TestNeeds(t *testing.T) {
	j := newJob(t, cinemaFrom+`to: {t: {columns: {name: l.name, n: {nest: r, columns: {pay: pay, w: {nest: w, columns: "*"}}}}}}`, cinema()...)
	var got []string
	for _, need := range shape.Needs(j.flow) {
		got = append(got, fmt.Sprint(need.Name, need.Fields, need.All))
	}
	sameLines(t, got, "film[id language pay] false\nlanguage[id name] false\nrole[actor film pay] false\nactor[id] false\naward[actor] true")
}
