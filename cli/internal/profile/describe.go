package profile

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// place says where a node is in its entity's records.
type place struct {
	entity      *reader
	path, label string
	// top is the name of the top-level field that it is in.
	top     string
	inArray bool
	// secret means that the field, or one around it, is named like a secret.
	secret bool
}

var plainName = regexp.MustCompile(`^[\pL\pN_$@-]+$`)

func (p place) below(step string) place {
	if p.path != "" {
		step = "." + step
	}
	p.path += step
	return p
}

func (p place) field(name string) place {
	if bare := strings.ToLower(strings.TrimLeft(name, "_")); bare != "id" || p.label == "" {
		p.label = name
	}
	if p.path == "" {
		p.top = name
	}
	p.secret = p.secret || namesASecret(name)
	if !plainName.MatchString(name) {
		name = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return p.below(name)
}

// describeEntity turns an entity's tree of nodes into its [Field]s, and makes a tally for each.
func (t *profiler) describeEntity(r *reader) {
	at := place{entity: r}
	r.result.Records, r.result.Cut = r.root.present(), r.root.cut
	r.result.Fields, r.result.Others = t.describeObjects(r.root, at)
}

func (t *profiler) describeObjects(n *node, at place) (fields []*Field, others *Map) {
	position := func(n *node) float64 { return float64(n.positions) / float64(max(n.present(), 1)) }
	if at.path != "" || at.entity.entity.Schemaless {
		n.children = slices.DeleteFunc(n.children, func(child *node) bool { return child.present() == 0 })
		slices.SortFunc(n.children, func(a, b *node) int {
			return cmp.Or(cmp.Compare(position(a), position(b)), cmp.Compare(a.name, b.name))
		})
	}
	fields = []*Field{}
	for _, child := range n.children {
		tally := t.describe(child, at.field(child.name))
		tally.field.Name, tally.field.Absent = child.name, max(n.count(kindObject)-child.present(), 0)
		if fields = append(fields, tally.field); at.path == "" {
			at.entity.fields[child.name] = tally
		}
	}
	if n.values != nil {
		at.label = ""
		others = &Map{Names: t.describe(n.names, at.below("<name>")).field, Values: t.describe(n.values, at.below("*")).field}
	}
	return fields, others
}

func (t *profiler) describe(n *node, at place) *tally {
	at.secret = at.secret || n.holdsSecrets
	f := &Field{Path: at.path, Present: n.present(), Types: []TypeCount{}, Shapes: describeShapes(n.shapes), Tree: n.tree, Cut: n.cut, Withheld: at.secret}
	tally := &tally{node: n, entity: at.entity, field: f, label: at.label, top: at.top, inArray: at.inArray, common: max(n.scalars()/commonShare, 1)}
	t.tallies = append(t.tallies, tally)
	for _, s := range n.kinds {
		c := TypeCount{Type: typeOfKind[s.kind], Count: s.count, Min: shown(s.least.text), Max: shown(s.most.text)}
		if s.kind == kindString || s.kind == kindBinary || s.kind == kindArray {
			c.Lengths = &Lengths{s.shortest, s.longest, math.Round(100*float64(s.length)/float64(s.count)) / 100}
		}
		f.Types = append(f.Types, c)
	}
	slices.SortFunc(f.Types, func(a, b TypeCount) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Type, b.Type)) })
	f.Fields, f.Map = t.describeObjects(n, at)
	if n.elements != nil {
		at.path, at.inArray = at.path+"[]", true
		f.Elements = t.describe(n.elements, at).field
	}
	return tally
}

// shown returns the text of a least or greatest value. A number with hundreds of digits is rounded.
func shown(bound []byte) string {
	if len(bound) <= longestText {
		return string(bound)
	}
	near, _ := strconv.ParseFloat(string(bound), 64)
	return strconv.FormatFloat(near, 'g', -1, 64)
}

// describeShapes lists a field's shapes, the commonest first. A date such as 01/02/2024 fits two formats. It is counted under
// the one that more of the field's unambiguous dates have, and stays ambiguous if there are none.
func describeShapes(shapes []shapeCount) (counts []ShapeCount) {
	certain, resolved := map[string]int64{}, &node{}
	for _, s := range shapes {
		if s.or == "" {
			certain[s.format] = s.count
		}
	}
	for _, s := range shapes {
		switch {
		case s.or == "":
		case certain[s.or] > certain[s.format]:
			s.format, s.or = s.or, ""
		case certain[s.format] > 0 || strings.Contains(s.format, "Mon"):
			s.or = ""
		}
		resolved.addShape(s.stringShape, s.count)
	}
	for _, s := range resolved.shapes {
		counts = append(counts, ShapeCount{Shape: s.shape, Format: s.format, Or: s.or, Count: s.count})
	}
	slices.SortFunc(counts, func(a, b ShapeCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Shape, b.Shape), cmp.Compare(a.Format, b.Format))
	})
	return counts
}

// complete copies a tally's counts into its [Field].
func (t *profiler) complete(tally *tally) {
	f, sampled := tally.field, tally.entity.result.Sampled
	f.Distinct, f.CaseClashes, f.WithNUL = Figure{tally.distinct, sampled}, tally.recased, tally.node.withNUL
	f.Untrimmed, f.Decimals = tally.node.untrimmed, tally.node.decimals
	switch {
	case tally.distinct < 2 || tally.distinct != f.Present-f.Count(Null):
	case tally.recased > 0:
		f.Uniqueness = UniqueButForCase
	default:
		f.Uniqueness = Unique
	}
	for _, e := range tally.commonest {
		common := ValueCount{Type: typeOfKind[e.kind], Value: string(e.text), Unshown: e.text == nil, Figure: Figure{e.count, sampled}}
		if e.entity > 0 && e.text != nil {
			common.Value = t.readers[e.entity-1].result.Name + "/" + common.Value
		}
		f.Commonest = append(f.Commonest, common)
	}
	if f.Withheld {
		f.dropValues()
	}
}

// DropValues takes out the ranges and the commonest values, so that the profile quotes no record.
func (p *Profile) DropValues() {
	for _, e := range p.Entities {
		for f := range e.shown() {
			f.dropValues()
		}
	}
}

func (f *Field) dropValues() {
	f.Commonest = nil
	for i := range f.Types {
		f.Types[i].Min, f.Types[i].Max = "", ""
	}
}
