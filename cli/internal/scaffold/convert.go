package scaffold

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// The expressions that this file writes either keep a value or reject its record. None turns a value that it can't read into
// null.

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func idFor(table, key string) string { return "id_for(" + literal(table) + ", " + key + ")" }

// convert returns the expression that gives a value to the column, and comments on the values that won't fit.
func (c *existingColumn) convert(v *value) (expr string, notes []string) {
	switch {
	case c.isTime():
		expr, notes = toTime(v)
		return expr, append(notes, c.misfits(v)...)
	case c.isOf(core.KindJSON) && !c.Type.Extended && v.has(profile.Object, profile.Array, profile.ObjectID, profile.Timestamp, profile.Decimal, profile.DBRef):
		return "plain_json(" + v.expr + ")", nil
	case c.isOf(core.KindArray) && (!v.only(profile.Array) || c.required() && v.lacking > 0):
		return "as_array(" + v.expr + ")", nil
	case c.Type.Meaning != nil && c.Type.Meaning.Kind == core.MeaningEnum:
		return toLabel(v, c.Type.Meaning.Labels)
	}
	return v.expr, c.misfits(v)
}

var (
	yearFirst  = regexp.MustCompile(`^YYYY[-/]MM[-/]DD`)
	dayOrMonth = regexp.MustCompile(`^(DD\WMM|MM\WDD)`)
)

// toTime returns an expression that reads a time in each spelling that the profile found. It ends in a cast, which reads the
// spellings that start with the year, and rejects any value that is left.
func toTime(v *value) (expr string, notes []string) {
	expr, unread := v.expr, v.otherThan(profile.Timestamp, profile.Date)
	if unread == 0 {
		return expr, nil
	}
	var formats, doubtful []string
	starts := map[string]bool{}
	for _, shape := range v.Shapes {
		if dayOrMonth.MatchString(shape.Format) {
			starts[shape.Format[:2]] = true
		}
	}
	for _, shape := range v.Shapes {
		switch {
		case shape.Shape != profile.ShapeDate:
			continue
		case shape.Or != "":
			doubtful = append(doubtful, shape.Format, shape.Or)
			continue
		case len(starts) > 1 && dayOrMonth.MatchString(shape.Format):
			doubtful = append(doubtful, shape.Format)
			continue
		case shape.Format == calendar.JavaScriptFormat:
			formats = append(formats, literal("javascript"))
		case !yearFirst.MatchString(shape.Format) && !slices.Contains(formats, literal(shape.Format)):
			formats = append(formats, literal(shape.Format))
		}
		unread -= shape.Count
	}
	format, numbers := epochFormat(v)
	if unread -= numbers; numbers > 0 {
		formats = append(formats, literal(format))
	}
	switch tried := fmt.Sprintf("try_timestamp(%s, %s)", v.expr, strings.Join(formats, ", ")); {
	case numbers == v.otherThan():
		expr = "to_timestamp(" + v.expr + "::numeric" + map[string]string{"unix_ms": " / 1000"}[format] + ")"
	case v.only(profile.Int, profile.Double, profile.Decimal):
		expr += "::text::timestamptz"
	case len(formats) > 0:
		expr = coalesce([]string{tried, expr + "::timestamptz"})
	default:
		expr += "::timestamptz"
	}
	switch {
	case len(doubtful) > 0:
		notes = append(notes, todo("`%s` may have the day first or the month, so %s values reject their records. Choose among %s with `try_timestamp`.", v.Path, v.share(unread), listed(doubtful)))
	case unread > 0:
		notes = append(notes, todo("%s values of `%s` are in no spelling of a time that was found, and reject their records. Add a format, or drop them with `try_cast` in place of `::`.",
			v.share(unread), v.Path))
	}
	return expr, notes
}

// epochFormat returns "unix" or "unix_ms" if a field's numbers are all plausible times in that unit, from 1973 to 2286, and how
// many numbers there are. Otherwise the count is 0. It is also 0 if some strings look like numbers, since the format would read
// those too.
func epochFormat(v *value) (format string, numbers int64) {
	const earliest, latest = 1e8, 1e10
	if v.shaped(profile.ShapeInteger, profile.ShapeNumber) > 0 {
		return "", 0
	}
	for scale, format := range map[float64]string{1: "unix", 1000: "unix_ms"} {
		var within int64
		for _, t := range v.types() {
			low, lowErr := strconv.ParseFloat(t.Min, 64)
			high, highErr := strconv.ParseFloat(t.Max, 64)
			if lowErr == nil && highErr == nil && low >= earliest*scale && high < latest*scale {
				within += t.Count
			}
		}
		if within > 0 && within == v.otherThan()-v.otherThan(profile.Int, profile.Double, profile.Decimal) {
			return format, within
		}
	}
	return "", 0
}

// toLabel returns an expression that maps a field's values to an enum's labels, such as "inProgress" to "in_progress".
func toLabel(v *value, labels []string) (expr string, notes []string) {
	fold, name := func(text string) string { return text }, ""
	for function, change := range map[string]func(string) string{"upper": strings.ToUpper, "lower": strings.ToLower} {
		all := strings.Join(labels, "")
		if change(all) == all && strings.ToUpper(all) != strings.ToLower(all) {
			fold, name = change, function
		}
	}
	var branches, strays []string
	var exact, stray int64
	for _, seen := range v.Commonest {
		alike := slices.DeleteFunc(slices.Clone(labels), func(label string) bool { return !phrase(profile.Words(label)).is(profile.Words(seen.Value)) })
		switch {
		case seen.Type == profile.String && slices.Contains(labels, seen.Value):
			exact += seen.Count
		case seen.Unshown, slices.Contains(labels, fold(seen.Value)):
		case len(alike) == 1:
			branches = append(branches, "when "+literal(seen.Value)+" then "+literal(alike[0]))
		default:
			strays, stray = append(strays, seen.Value), stray+seen.Count
		}
	}
	if expr = v.asText(v.expr); name != "" && exact < v.otherThan() {
		expr = name + "(" + expr + ")"
	}
	if len(branches) > 0 {
		expr = fmt.Sprintf("case %s %s else %s end", v.asText(v.expr), strings.Join(branches, " "), expr)
	}
	if len(strays) > 0 {
		notes = append(notes, todo("at least %s values of `%s` are no label, and reject their records: %s. Map them with `case` to %s.", v.share(stray), v.Path, listed(strays), listed(labels)))
	}
	return expr, notes
}

// keyNamespace is RFC 9562's namespace for object identifiers.
const keyNamespace = "6ba7b812-9dad-11d1-80b4-00c04fd430c8"

// toID returns the expression that turns a source's key, or a reference to one, into the table's id. Both the table's own id
// and each column that refers to it are written here, so that they agree.
func (t *existingTable) toID(v *value) string {
	all := func(kind profile.Type, shapes ...profile.Shape) bool { return t.keysAre(v, kind, shapes...) }
	switch id := t.id(); {
	case t.isNumbered(v):
		return idFor(t.name, v.expr)
	case id.isOf(core.KindUUID) && all(profile.ObjectID, profile.ShapeObjectID):
		return "rpad(" + v.asText(v.asKey()) + ", 32, '0')::uuid"
	case id.isOf(core.KindUUID) && !all(profile.UUID, profile.ShapeUUID):
		return fmt.Sprintf("uuid_v5('%s', %s || %s)", keyNamespace, literal(t.name+" "), v.asText(v.asKey()))
	case id.isOf(core.KindText):
		return v.asText(v.asKey())
	}
	return v.asKey()
}

// isNumbered reports whether the table's ids come from `id_for`. v is as in keysAre.
func (t *existingTable) isNumbered(v *value) bool {
	return t.id().isInteger() && !t.keysAre(v, profile.Int)
}

// keysAre reports whether the source's keys for the table's rows all have a type, or one of some shapes. If no flow fills the
// table, it goes by v, which refers to it.
func (t *existingTable) keysAre(v *value, kind profile.Type, shapes ...profile.Shape) bool {
	keys := []*value{v}
	if len(t.feeds) > 0 {
		keys = nil
		for _, fd := range t.feeds {
			keys = append(keys, fd.identity())
		}
	}
	return !slices.ContainsFunc(keys, func(key *value) bool { return key.otherThan(kind) > key.shaped(shapes...) }) &&
		slices.ContainsFunc(keys, func(key *value) bool { return key.otherThan() > 0 })
}

// textValue is an expression that gives text.
func textValue(expr string) *value {
	return &value{Field: &profile.Field{Types: []profile.TypeCount{{Type: profile.String, Count: 1}}}, path: []string{"id"}, expr: expr}
}

// identity returns the value that tells the feed's rows apart: an id field, the name of an entry, or else `$key`.
func (fd *feed) identity() *value {
	r := fd.rows
	switch partial := r.field(documentID); {
	case r.id != nil:
		return r.id
	case r.unnest == "" && fd.parent != nil && fd.parent.rows.unnest == "":
		return fd.parent.identity()
	case r.name != nil && fd.parent.parent == nil && fd.parent.rows.id != nil:
		id := fd.parent.rows.id
		return textValue(id.asText(fd.source.reach(id)) + " || ' ' || " + r.name.expr + "::text")
	case partial != nil && partial.Uniqueness != "" && partial.only(profile.ObjectID):
		partial.read = true
		return textValue("coalesce(" + partial.expr + ", $key::text)")
	}
	return &value{Field: &profile.Field{Types: []profile.TypeCount{{Type: profile.UUID, Count: 1}}}, expr: "$key"}
}
