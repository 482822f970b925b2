package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

// todoMark starts a comment on something that would be rejected, refused or left behind.
const todoMark = "TODO: "

func todo(format string, args ...any) string { return todoMark + fmt.Sprintf(format, args...) }

func count(n int64, noun string) string { return report.Plural(n, noun) }

// share spells a part of a whole, as in "3 of 1,200".
func share(part profile.Figure, whole int64) string {
	text := humanize.Comma(part.Count) + " of " + humanize.Comma(whole)
	if part.Estimated {
		return "about " + text
	}
	return text
}

func (v *value) share(part int64) string { return share(profile.Figure{Count: part}, v.otherThan()) }

func listed(names []string) string { return "`" + strings.Join(names, "`, `") + "`" }

func exprsOf(values []*value) (exprs []string) {
	for _, v := range values {
		exprs = append(exprs, v.expr)
	}
	return exprs
}

// misfits warns of the values that a column's type would reject or spoil.
func (c *existingColumn) misfits(v *value) (notes []string) {
	add := func(n int64, format string, args ...any) {
		if n > 0 {
			notes = append(notes, todo("%s values of `%s` %s", v.share(n), v.Path, fmt.Sprintf(format, args...)))
		}
	}
	numbers := []profile.Type{profile.Int, profile.Double, profile.Decimal}
	switch {
	case c.isInteger() || c.isOf(core.KindNumeric, core.KindFloat32, core.KindFloat64):
		add(v.otherThan(numbers...)-v.shaped(profile.ShapeInteger, profile.ShapeNumber),
			"are not numbers, and reject their records. Mend them with `case`, or drop them with `try_cast(%s as numeric)`.", v.expr)
		if c.isInteger() || c.Type.Precision > 0 {
			notes = append(notes, c.excessDecimals(v)...)
		}
	case c.isOf(core.KindDate):
		for _, t := range v.types() {
			if t.Type == profile.Timestamp && !(strings.Contains(t.Min, "00:00:00") && strings.Contains(t.Max, "00:00:00")) {
				notes = append(notes, todo("`%s` has times of day, which reject their records. `(%s at time zone 'UTC')::date` drops them.", v.Path, v.expr))
			}
		}
	case c.isOf(core.KindBool):
		add(v.otherThan(profile.Bool, profile.Int)-v.shaped(profile.ShapeBool, profile.ShapeInteger), "may not be booleans, and would reject their records. Map them with `case`.")
	case c.isOf(core.KindBytes):
		add(v.otherThan(profile.Binary), "are not binary, and would be written as the bytes of their text.")
	case c.isOf(core.KindUUID):
		add(v.otherThan(profile.UUID)-v.shaped(profile.ShapeUUID), "are not UUIDs, and reject their records.")
	case c.isOf(core.KindText):
		add(v.otherThan()-v.otherThan(profile.Object, profile.Array, profile.DBRef), "are objects or arrays, and would be written as JSON. Pick their parts with `case type_of(%s)`.", v.expr)
		add(v.WithNUL, "have the character U+0000, which rejects their records. `strip_nul(%s)` takes it out.", v.expr)
		for _, t := range v.types() {
			if t.Type == profile.String && t.Lengths != nil && c.Type.Length > 0 && t.Lengths.Max > int64(c.Type.Length) {
				notes = append(notes, todo("`%s` has up to %d characters, and more than %d reject a record. Widen the column, or cut them with `left(%s, %[3]d)`.",
					v.Path, t.Lengths.Max, c.Type.Length, v.expr))
			}
		}
	}
	return notes
}

// excessDecimals warns of numbers that have more decimals than the column holds. A sample can't show that there are none.
func (c *existingColumn) excessDecimals(v *value) []string {
	decimals := v.Decimals
	if v.single != nil {
		decimals = max(decimals, v.single.Decimals)
	}
	mend := fmt.Sprintf("`round(%s::numeric, %d)` rounds them.", v.expr, c.Type.Scale)
	switch {
	case decimals > max(c.Type.Scale, 0):
		return []string{todo("`%s` has up to %s, and values with more than `%s` holds reject their records. %s", v.Path, count(int64(decimals), "decimal"), c.Type, mend)}
	case (v.Distinct.Estimated || c.Type.Scale < 0) && (v.has(profile.Double) || v.shaped(profile.ShapeNumber) > 0):
		return []string{todo("`%s` may have more decimals than `%s` holds, which would reject their records. %s", v.Path, c.Type, mend)}
	}
	return nil
}

// untrimmed warns of spaces that let one text into a unique key twice.
func (c *existingColumn) untrimmed(v *value) []string {
	if v.Untrimmed == 0 || !c.inUnique || !c.isOf(core.KindText) || c.refersTo != nil {
		return nil
	}
	return []string{todo("%s values of `%s` have spaces around them, so the unique key on `%s` takes them for other values. `trim(%s)` takes the spaces off, which may make duplicates.",
		v.share(v.Untrimmed), v.Path, c.Name, v.asText(v.expr))}
}

// untidy points to text that the column takes, but that its new application may not expect.
func (c *existingColumn) untidy(v *value) (notes []string) {
	const mostCodes = 50
	if !c.isOf(core.KindText) || c.Type.Meaning != nil || c.refersTo != nil {
		return nil
	}
	if clashes := v.caseClashes(); clashes != "" && !c.unique && v.Distinct.Count <= mostCodes && 2*v.Distinct.Count <= v.otherThan() {
		notes = append(notes, fmt.Sprintf("%s. `upper(%s)` or `lower(%[2]s)` would spell them alike.", clashes, v.asText(v.expr)))
	}
	if empty := v.shaped(profile.ShapeEmpty); empty > 0 && c.required() {
		notes = append(notes, fmt.Sprintf("%s values of `%s` are empty. `where: %s <> ''` would leave their rows out.", v.share(empty), v.Path, v.asText(v.expr)))
	}
	return notes
}

// duplicates warns of the values that a unique column would have twice.
func (c *existingColumn) duplicates(v *value) (notes []string) {
	const merging = "To merge them, make the key from `%s`, add `dedupe: {order_by: [...]}`, and have references to this table find that with a join."
	held := v.otherThan()
	if repeats := held - v.Distinct.Count; v.Uniqueness == "" && v.Distinct.Count > 0 && repeats > 0 {
		notes = append(notes, todo("`%s` is unique, but %s values of `%s` are repeats, which reject their records. An expression can tell them apart. "+merging,
			c.Name, share(profile.Figure{Count: repeats, Estimated: v.Distinct.Estimated}, held), v.Path, v.expr))
	}
	if clashes := v.caseClashes(); clashes != "" {
		notes = append(notes, todo("%s. %s. "+merging, clashes, c.fateOfCases(), "lower("+v.expr+")"))
	}
	return notes
}

// fateOfCases says what the column does with values that differ only by case.
func (c *existingColumn) fateOfCases() string {
	if c.caseless {
		return "If the column's index ignores case, they reject their records"
	}
	return "They stay apart"
}

// caseClashes returns a phrase that says how many values differ from another only by case, or "" if none does.
func (v *value) caseClashes() string {
	if v.CaseClashes == 0 {
		return ""
	}
	return fmt.Sprintf("`%s` has %s that only case tells from another", v.Path, count(v.CaseClashes, "value"))
}

// unreadNote returns a comment that lists the fields which no column reads, if there are any.
func unreadNote(r *rows) []string {
	var left []string
	mark := ""
	for _, v := range r.unread() {
		held := v.otherThan()
		if slices.ContainsFunc(r.values, func(inner *value) bool { return inner.outer == v && inner.read }) {
			held = v.otherThan(profile.Object)
		}
		if held > 0 {
			left = append(left, fmt.Sprintf("`%s` (%s)", v.expr, count(held, "value")))
			if v.expr != "__v" && v.expr != "_class" { // Mongoose and Spring keep these for themselves
				mark = todoMark
			}
		}
	}
	if len(left) == 0 {
		return nil
	}
	return []string{mark + "These fields have no column, and are not moved: " + strings.Join(left, ", ") + "."}
}
