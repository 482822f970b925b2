package target

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// This file builds the keys and indexes that a source in another system describes.

// longestSafeRow is the size of record whose values surely fit a B-tree entry, which may take 2,704 bytes.
const longestSafeRow = 2000

// portableIndex is a [registry.Index] in a target's columns.
type portableIndex struct {
	*registry.Index
	unique, changed bool
	parts           []indexPart
	where           string
}

type indexPart struct {
	// column is empty for a value inside JSON.
	column, sql, order string
	kind               registry.Kind
}

// translate reports false if the target lacks a column for the index, or PostgreSQL has no such index.
func (d *draft) translate(r rules.Rule) (ix portableIndex, ok bool) {
	if r.Index == nil {
		return ix, false
	}
	ix = portableIndex{Index: r.Index, unique: r.Kind != registry.Indexes}
	for _, key := range r.Index.Keys {
		part, changed, ok := d.partFor(key.Path, ix.unique)
		if key.Descending {
			part.order = " DESC"
		}
		container := part.column != "" && (part.kind == registry.KindJSON || part.kind == registry.KindArray)
		if !ok || changed && (!ix.unique || container) || container && !ix.unique && len(r.Index.Keys) > 1 {
			return ix, false
		}
		ix.parts, ix.changed = append(ix.parts, part), ix.changed || changed
	}
	var conditions []string
	for _, filter := range r.Index.Where {
		condition, ok := d.conditionFor(filter)
		if !ok {
			return ix, false
		}
		conditions = append(conditions, condition)
	}
	if len(conditions) > 0 {
		ix.where = " WHERE " + strings.Join(conditions, " AND ")
	}
	return ix, true
}

// partFor finds a field in a column of its own, or else inside the JSON of an unchanged one.
func (d *draft) partFor(path []string, unique bool) (part indexPart, changed, ok bool) {
	for n := len(path); n > 0; n-- {
		column, changed := d.spec.ColumnFor(path[:n]...)
		if column == nil {
			continue
		}
		t := storable(column.Type)
		if part = (indexPart{sql: session.Quote(column.Name), kind: t.Kind}); n == len(path) {
			part.column = column.Name
			return part, changed, !t.Verbatim
		}
		for _, name := range path[n : len(path)-1] {
			part.sql += " -> " + session.Literal(name)
		}
		if last := session.Literal(path[len(path)-1]); unique { // as JSON, 1 and "1" stay apart
			part.sql = "NULLIF(" + part.sql + " -> " + last + ", 'null')"
		} else {
			part.sql, part.kind = "("+part.sql+" ->> "+last+")", registry.KindText
		}
		return part, false, !changed && t.Kind == registry.KindJSON && !t.Verbatim
	}
	return part, false, false
}

func (d *draft) conditionFor(filter registry.Filter) (string, bool) {
	part, changed, ok := d.partFor(filter.Path, true)
	switch {
	case !ok || changed || part.column != "" && part.kind == registry.KindJSON: // that has two nulls
		return "", false
	case filter.Op == registry.FilterNull || filter.Op == registry.FilterNotNull:
		return part.sql + " " + strings.ToUpper(string(filter.Op)), true
	case filter.Op != registry.FilterIn || len(filter.Values) != 1 || part.column == "":
		return "", false
	}
	value := filter.Values[0]
	if filter.Kind == registry.KindText {
		return part.sql + " = " + session.Literal(value), part.kind == registry.KindText && !strings.ContainsRune(value, 0)
	}
	_, err := strconv.ParseInt(value, 10, 64)
	return part.sql + " = " + value, sameFamily(part.kind, filter.Kind) && (err == nil || value == "true" || value == "false")
}

func (ix portableIndex) columns() (names []string) {
	for _, part := range ix.parts {
		names = append(names, part.column)
	}
	return names
}

// isPlain reports whether it is over whole columns, in all rows.
func (ix portableIndex) isPlain() bool { return ix.where == "" && !slices.Contains(ix.columns(), "") }

// bodies returns the index's definition from USING on. If a value may be too long for a B-tree entry, roomy is a fallback that
// indexes hashes.
func (ix portableIndex) bodies(version int) (body, roomy string) {
	first := ix.parts[0]
	if !ix.unique && first.column != "" && first.kind == registry.KindJSON {
		return "USING gin (" + first.sql + " jsonb_path_ops)" + ix.where, ""
	}
	var keys, digests []string
	for _, part := range ix.parts {
		keys, digests = append(keys, part.sql+part.order), append(digests, part.digest())
	}
	method, nulls := "btree", ""
	if ix.unique && ix.NullsEqual && version >= 15 {
		nulls = " NULLS NOT DISTINCT"
	}
	if !ix.unique && first.kind == registry.KindArray {
		method, keys = "gin", []string{first.sql}
	}
	body = "USING " + method + " (" + strings.Join(keys, ", ") + ")" + nulls + ix.where
	switch {
	case !slices.ContainsFunc(ix.parts, func(part indexPart) bool { return part.digest() != part.sql }):
		return body, ""
	case ix.unique:
		return body, "USING btree (" + strings.Join(digests, ", ") + ")" + nulls + ix.where
	default:
		return body, "USING hash (" + first.sql + ")" + ix.where
	}
}

// digest is an expression of bounded size that differs when the part does.
func (part indexPart) digest() string {
	text := part.sql
	switch part.kind {
	case registry.KindBytes:
		return "sha256(" + part.sql + ")"
	case registry.KindJSON:
		text += "::text"
	case registry.KindArray:
		return "hash_array_extended(" + part.sql + ", 0)"
	case registry.KindText:
	default:
		return part.sql
	}
	// convert_to is not immutable, and this gives the same bytes.
	return "sha256(decode(replace(" + text + ", chr(92), repeat(chr(92), 2)), 'escape'))"
}

// keepPortable marks another system's index as kept, or as lost if PostgreSQL can only approximate it.
func (d *draft) keepPortable(r rules.Rule) {
	if d.keep(r); r.Index.Inexact {
		d.lose(r, obstacle{why: "the index here only compares values exactly, and the source's does more"})
	}
}

func (p *planner) carryPortableIndexes(d *draft) {
	for _, r := range d.rulesOf(registry.PrimaryKeys, registry.UniqueIndexes, registry.Indexes) {
		ix, ok := d.translate(r)
		if !ok {
			continue
		}
		d.keepPortable(r)
		if key := d.spec.Key; ix.isPlain() && (sameSet(key, ix.columns()) || !ix.unique && startsWith(key, ix.columns())) {
			continue
		}
		stem := d.Name.Name
		for _, key := range ix.Keys {
			stem += "_" + strings.TrimPrefix(strings.Join(key.Path, "_"), "_")
		}
		step := Step{Table: d.Name, Name: p.indexName(d, stem, indexSuffix(ix.unique))}
		if ix.unique && ix.isPlain() {
			step.Unique = ix.columns()
		}
		if ix.changed { // two nulls from an expression are no duplicates
			ix.Index = &registry.Index{Keys: ix.Keys}
		}
		body, roomy := ix.bodies(p.database.Version)
		step.Build = createIndex(ix.unique, step.Name, d.Name, body)
		source := d.spec.Source
		switch isShort := !source.Sampled && source.LargestRowBytes > 0 && source.LargestRowBytes <= longestSafeRow; {
		case ix.changed: // it rejects the records that clash, as they come
			d.early[step.Name], d.earlyBodies = true, append(d.earlyBodies, [2]string{step.Name, body})
		case roomy != "" && !isShort:
			step.Build = p.orElse(d, ix.unique, step.Name, body, roomy)
		}
		d.Constraints[step.Name] = Constraint{Columns: ix.columns()}
		d.Steps = append(d.Steps, step)
	}
}

// orElse builds an index, or a roomier one if some value is too long for it.
func (p *planner) orElse(d *draft, unique bool, name, body, roomy string) string {
	build := createIndex(unique, name, d.Name, body)
	if d.spec.Mode == registry.ModeReplace { // the rows are still staged
		staging := StagingName(p.settings.StateSchema, d.Name)
		build = fmt.Sprintf("IF to_regclass(%s) IS NOT NULL THEN CREATE INDEX ON %s %s; END IF; %s", session.Literal(staging.SQL()), staging.SQL(), body, build)
	}
	return "DO " + dollarQuoted("BEGIN "+build+"; EXCEPTION WHEN program_limit_exceeded THEN "+createIndex(unique, name, d.Name, roomy)+"; END")
}

// dollarQuoted spells a string constant so that a plan shows it as it is.
func dollarQuoted(text string) string {
	tag := "$$"
	for n := 0; strings.Contains(text+"$", tag); n++ {
		tag = fmt.Sprintf("$q%d$", n)
	}
	return tag + text + tag
}

// carryPortableKeys plans the foreign keys whose two ends the run copies unchanged.
func (p *planner) carryPortableKeys(d *draft) {
	for _, r := range d.rulesOf(registry.ForeignKeys) {
		if r.ForeignKey == nil || !d.has(r.Fields) || d.changes(r.Fields) {
			continue
		}
		i := slices.IndexFunc(p.drafts, func(to *draft) bool { return d.canReferTo(to, r) })
		if i < 0 {
			d.lose(r, obstacle{why: "this run does not copy the key of `" + r.ForeignKey.Entity + "` unchanged"})
			continue
		}
		to := p.drafts[i]
		key := newKey(d, d.constraintNames.Take(r.ForeignKey.Name, ""), d.renamed(r.Fields), to.Relation, to.renamed(r.ForeignKey.Fields))
		for _, on := range [][2]string{{"DELETE", r.ForeignKey.OnDelete}, {"UPDATE", r.ForeignKey.OnUpdate}} {
			if slices.Contains([]string{"RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"}, on[1]) {
				key.Definition += " ON " + on[0] + " " + on[1]
			}
		}
		d.keep(r)
		p.addKey(d, to, key)
	}
}

func (d *draft) canReferTo(to *draft, r rules.Rule) bool {
	source, fields := to.spec.Source, r.ForeignKey.Fields
	if source == nil || to.spec.SourceConnection != d.spec.SourceConnection || source.Qualified != r.ForeignKey.Entity && source.Name != r.ForeignKey.Entity ||
		len(fields) != len(r.Fields) || !to.has(fields) || to.changes(fields) {
		return false
	}
	return d.canJoin(d.renamed(r.Fields), to, to.renamed(fields))
}
