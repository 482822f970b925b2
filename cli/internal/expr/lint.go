package expr

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// lint finds the faults that need no schema.
func (e *Expr) lint(n *syntax.Node, aggregates bool) (problems diag.List) {
	var err *syntax.Error
	switch {
	case isAggregate(n):
		err, aggregates = lintAggregate(n, aggregates), false
	case n.Form == syntax.Call:
		err = lintCall(n)
	default:
		err = e.lintNull(n)
	}
	if err != nil {
		problems.Add(e.diagnostic(err))
	}
	for _, arg := range n.Args {
		problems.Add(e.lint(arg, aggregates)...)
	}
	return problems
}

const maxDoublings = 16

// deepestDoubling returns the first call of `to_jsonb` or `encode` that is nested in more than maxDoublings of them, or nil.
// Each such call can double the length of a text.
func deepestDoubling(n *syntax.Node, around int) *syntax.Node {
	if around += count(isCall(n, "to_jsonb") || isCall(n, "encode")); around > maxDoublings {
		return n
	}
	for _, arg := range n.Args {
		if deepest := deepestDoubling(arg, around); deepest != nil {
			return deepest
		}
	}
	return nil
}

func lintAggregate(n *syntax.Node, allowed bool) *syntax.Error {
	if !allowed {
		err := syntax.Errorf(diag.ExprAggregate, n.Span, "`%s` is an aggregate, which belongs in `expect:`, a column or a target's `where:`, and not inside another", n.Text)
		return err.Helpf("%s", otherNames[n.Text])
	}
	if n.Text == "count" || n.Text == "source.count" {
		return lintArity(n, 0, 1)
	}
	return lintArity(n, 1, 1)
}

const (
	noClock         = "there is no clock or randomness, so that a resumed run gives the same rows; pass the value as a `$param`"
	nestHelp        = "write the column as `{nest: ALIAS, columns: {...}}`, with the alias of a `many` join"
	idForHelp       = "write it as `id_for('users', _id)`"
	subdocumentHelp = "write the column as `{columns: {name: x}}`"
)

// otherNames has advice for functions that users may know from elsewhere.
var otherNames = map[string]string{
	"now": noClock, "random": noClock, "clock_timestamp": noClock,
	"gen_random_uuid": "there is no randomness; `$key` and `uuid_v5` give UUIDs that are the same in every run",
	"min":             "for the smallest of several values, write `least`",
	"max":             "for the largest of several values, write `greatest`",
	"count":           "for the length of an array, write `cardinality`",
	"any":             "`any` goes only after `=`, as in `'gift' = any(tags)`",
	"array_length":    "write `cardinality`",
	"substring":       "write `substr`",
	"char_length":     "write `length`",
	"position":        "write `strpos`",
	"date_part":       "write `extract(field from value)`",
	"ifnull":          "write `coalesce`",
	"if":              "write `case when … then … else … end`",
	"date":            "write `x::date`",
	"unnest":          "give the target `unnest: x`",
	"array_agg":       "write the column as `{nest: ALIAS, expr: x}`, with the alias of a `many` join",
	"json_agg":        nestHelp, "jsonb_agg": nestHelp,
	"json_build_object": subdocumentHelp, "jsonb_build_object": subdocumentHelp,
	"to_date": "write `to_timestamp(text, format)::date`",
}

func lintCall(n *syntax.Node) *syntax.Error {
	least, most := math.MaxInt, 0
	if special, ok := specials[n.Text]; ok {
		least, most = special.least, special.most
	}
	for _, o := range overloads[n.Text] {
		least, most = min(least, len(o.params)), max(most, len(o.params))
	}
	if least > most {
		err := syntax.Errorf(diag.ExprUnknownFunction, syntax.Span{Start: n.Start, End: n.Start + len(n.Text)}, "unknown function `%s`", n.Text)
		if help, known := otherNames[n.Text]; known {
			return err.Helpf("%s", help)
		}
		names := slices.Concat(slices.Sorted(maps.Keys(overloads)), slices.Sorted(maps.Keys(specials)), aggregateNames)
		return err.Suggest(n.Text, slices.DeleteFunc(names, isOperator))
	}
	switch err := lintArity(n, least, most); {
	case err != nil && n.Text == "id_for":
		return err.Helpf(idForHelp)
	case err != nil:
		return err
	case n.Text == "missing" && n.Args[0].Form != syntax.Name:
		return syntax.Errorf(diag.ExprArguments, n.Args[0].Span, "`missing` takes a path, such as `customer.email`").
			Helpf("to test another value, write `is null`")
	case n.Text == "id_for" && (n.Args[0].Form != syntax.String || n.Args[0].Text == ""):
		return syntax.Errorf(diag.ExprArguments, n.Args[0].Span, "`id_for` takes the name of a map, in single quotes").Helpf(idForHelp)
	}
	return nil
}

// isOperator tells the operators in the tables from the functions.
func isOperator(name string) bool {
	return name[0] < 'a' || name[0] > 'z' || strings.Contains(name, " ") ||
		slices.Contains([]string{"and", "or", "not", "in", "between", "like", "ilike", "array"}, name)
}

func lintArity(n *syntax.Node, least, most int) *syntax.Error {
	if len(n.Args) >= least && len(n.Args) <= most {
		return nil
	}
	wanted := fmt.Sprintf("%d to %d arguments", least, most)
	switch {
	case most == math.MaxInt:
		wanted = fmt.Sprintf("%d or more arguments", least)
	case most == 1:
		wanted = "one argument"
	case least == most:
		wanted = fmt.Sprintf("%d arguments", least)
	}
	return syntax.Errorf(diag.ExprArguments, n.Span, "`%s` takes %s, not %d", n.Text, wanted, len(n.Args))
}

func (e *Expr) lintNull(n *syntax.Node) *syntax.Error {
	if n.Form == syntax.Switch {
		for i := 1; i < len(n.Args)-1; i += 2 {
			if n.Args[i].Form == syntax.Null {
				return syntax.Errorf(diag.ExprNullComparison, n.Args[i].Span, "`when null` never matches").
					Helpf("write `case when %s is null then`", e.text(n.Args[0]))
			}
		}
	}
	if _, compares := comparisons[n.Text]; n.Form != syntax.Operator || !compares {
		return nil
	}
	for i, arg := range n.Args {
		if arg.Form == syntax.Null {
			test := "is not null"
			if n.Text == "=" {
				test = "is null"
			}
			return syntax.Errorf(diag.ExprNullComparison, n.Span, "a comparison with null is never true").
				Helpf("write `%s %s`", e.text(n.Args[1-i]), test)
		}
	}
	return nil
}
