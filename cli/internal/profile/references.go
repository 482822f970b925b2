package profile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// target is a field that others may refer to: an entity's key, or what a foreign key names.
type target struct {
	field *tally
	// keys has all of its values, which field lacks after a sample.
	keys *tally
	// opaque keys are ObjectIds or UUIDs, which match by no accident. counted ones are numbers or the
	// like, which match any small number, so that only a name or a foreign key can point to them.
	opaque, counted bool
	textual, mixed  bool
	// largest means that no other entity has more records, so that its key refers to none unless a name says so.
	largest bool
}

// aim is what points from a field to a target, apart from the values.
type aim int

const (
	unaimed aim = iota
	byName
	byForeignKey
)

// link counts a field's values that are keys of one target.
type link struct {
	asKey, asString int64
	// distinct counts the different ones, and alone those that no other target has.
	distinct, alone int64
	// dbrefs counts the DBRefs that name the target, which are in none of the above.
	dbrefs, foundDBRefs int64
}

func (l *link) found() int64 { return l.asKey + l.asString }

func (l *link) add(e *entry, to *target) {
	if l.distinct++; e.kind == kindString && !to.textual {
		l.asString += e.count
	} else {
		l.asKey += e.count
	}
}

func (t *tally) link(to *target) *link {
	l := t.links[to]
	if l == nil {
		l = &link{}
		t.links[to] = l
	}
	return l
}

// opaque counts the values that are ObjectIds or UUIDs, or their text.
func (n *node) opaque() int64 {
	return n.count(kindObjectID) + n.count(kindUUID) + n.shaped(ShapeObjectID) + n.shaped(ShapeUUID)
}

// targetAt makes a target of a top-level field, or returns nil if there is no such field.
func (t *taking) targetAt(r *reader, name string) *target {
	field := r.fields[name]
	if field == nil {
		return nil
	}
	if n := field.node; field.keyOf == nil {
		all, texts := n.scalars(), n.count(kindString)
		to := &target{field: field, keys: field, opaque: 2*n.opaque() > all, textual: 2*texts > all, mixed: len(n.kinds) > 1}
		to.counted = !to.opaque && 2*(texts-n.shaped(ShapeInteger)) <= all
		to.largest = !slices.ContainsFunc(t.readers, func(other *reader) bool { return other.size() > r.size() })
		field.keyOf, t.targets = to, append(t.targets, to)
	}
	return field.keyOf
}

// aimAll finds the targets, and the fields whose names or foreign keys point to them.
func (t *taking) aimAll() {
	t.primary = make([]*target, len(t.readers)+1)
	byNoun, byQualified := map[string][]*target{}, map[string]*reader{}
	for i, r := range t.readers {
		if byQualified[cmp.Or(r.entity.Qualified, r.entity.Name)] = r; len(r.entity.Key) != 1 {
			continue
		}
		if t.primary[i+1] = t.targetAt(r, r.entity.Key[0]); t.primary[i+1] != nil {
			noun := strings.Join(Words(r.result.Name[strings.LastIndexByte(r.result.Name, '.')+1:]), "")
			byNoun[noun] = append(byNoun[noun], t.primary[i+1])
		}
	}
	for _, field := range t.tallies {
		field.aims = map[*target]aim{}
		for _, to := range namedBy(field, byNoun, t.primary[t.numbers[field.entity.result.Name]]) {
			if to != nil && to.field != field {
				field.aims[to] = byName
			}
		}
	}
	for _, r := range t.readers {
		for _, rule := range r.entity.Rules {
			if fk := rule.ForeignKey; fk != nil && len(fk.Fields) == 1 && byQualified[fk.Entity] != nil && r.fields[rule.Fields[0]] != nil {
				if to := t.targetAt(byQualified[fk.Entity], fk.Fields[0]); to != nil {
					r.fields[rule.Fields[0]].aims[to] = byForeignKey
				}
			}
		}
	}
	anyText := slices.ContainsFunc(t.targets, func(to *target) bool { return !to.opaque && !to.counted })
	for _, field := range t.tallies {
		byValue := field.node.opaque() > 0 || anyText && field.node.count(kindString) > 0
		field.mayRefer = len(field.aims) > 0 || field.node.count(kindDBRef) > 0 || byValue && (field.keyOf == nil || !field.keyOf.largest)
	}
}

// namedBy returns the targets that a field's name speaks of, as `customer` and `billingCustomerId` do of `customers`.
func namedBy(field *tally, byNoun map[string][]*target, own *target) []*target {
	parts := Words(field.label)
	suffixed := len(parts) > 1 && slices.Contains([]string{"id", "ids", "ref", "refs", "key", "code"}, parts[len(parts)-1])
	if suffixed {
		parts = parts[:len(parts)-1]
	}
	for from := 0; from < len(parts) && (from == 0 || suffixed); from++ {
		noun := strings.Join(parts[from:], "")
		if noun == "parent" && byNoun["parents"] == nil {
			return []*target{own}
		}
		for _, form := range []string{noun, noun + "s", noun + "es", strings.TrimSuffix(noun, "y") + "ies", strings.TrimSuffix(noun, "s")} {
			if byNoun[form] != nil {
				return byNoun[form]
			}
		}
	}
	return nil
}

// plain counts the values that may be references and aren't DBRefs.
func (t *tally) plain() int64 { return t.node.scalars() - t.node.count(kindDBRef) }

// refersTo judges whether a field's plain values are references to a target.
func (t *tally) refersTo(to *target) bool {
	const leastDistinct = 5
	l, plain := t.link(to), t.plain()
	switch {
	case t.aims[to] == byForeignKey:
		return true
	case plain == 0:
		return false
	case t.aims[to] == byName, l.dbrefs > 0:
		return 2*l.found() >= plain || to.opaque && 2*t.node.opaque() >= plain
	case t.keyOf != nil && t.entity.size() >= to.field.entity.size():
		return false
	case t.keyOf == nil && to.opaque:
		return 2*l.found() >= plain || l.found() > 0 && 2*t.node.opaque() >= plain
	default:
		return 10*l.found() >= 9*plain && (to.opaque || l.distinct >= leastDistinct)
	}
}

// references returns those that a field makes. Its plain values belong to the likeliest target, the dangling
// ones included, but for those that only another has.
func (t *tally) references() (references []Reference) {
	for to := range t.aims {
		t.link(to)
	}
	targets := slices.SortedFunc(maps.Keys(t.links), func(a, b *target) int {
		return cmp.Or(cmp.Compare(t.weight(b), t.weight(a)), cmp.Compare(a.field.entity.size(), b.field.entity.size()),
			cmp.Compare(a.field.entity.result.Name, b.field.entity.result.Name), cmp.Compare(a.field.node.name, b.field.node.name))
	})
	likeliest, unclaimed := -1, t.plain()
	for _, to := range targets {
		l := *t.links[to]
		r := Reference{
			Entity: t.entity.result.Name, Path: t.field.Path, Field: t.field, To: to.field.entity.result.Name, ToField: to.field.node.name,
			InArray: t.inArray, Declared: t.aims[to] == byForeignKey, Values: l.dbrefs,
			Dangling: Figure{l.dbrefs - l.foundDBRefs, t.entity.result.Sampled},
		}
		switch refers := t.refersTo(to); {
		case refers && likeliest < 0:
			likeliest, r.Values, unclaimed = len(references), r.Values+l.found(), unclaimed-l.found()
		case refers && r.Declared:
			r.Values, r.Dangling.Count = t.plain(), t.plain()-l.found()
		case refers && to.opaque && l.alone > 0 && !references[likeliest].Declared:
			r.Values, unclaimed = r.Values+l.alone, unclaimed-l.alone
		case l.dbrefs > 0:
			l.asKey, l.asString = 0, 0
		default:
			continue
		}
		r.Forms = l.forms()
		references = append(references, r)
	}
	if likeliest >= 0 {
		references[likeliest].Values += unclaimed
		references[likeliest].Dangling.Count += unclaimed
	}
	return references
}

// weight ranks the targets of a field. A name doubles what the values say.
func (t *tally) weight(to *target) int64 {
	switch found := t.links[to].found(); t.aims[to] {
	case byForeignKey:
		return 2*t.plain() + 2
	case byName:
		return 2*found + 1
	default:
		return found
	}
}

func (l *link) forms() []Form {
	counts := map[Form]int64{FormKey: l.asKey, FormString: l.asString, FormDBRef: l.dbrefs}
	forms := slices.DeleteFunc([]Form{FormKey, FormString, FormDBRef}, func(form Form) bool { return counts[form] == 0 })
	if len(forms) == 0 {
		return []Form{FormKey}
	}
	slices.SortStableFunc(forms, func(a, b Form) int { return cmp.Compare(counts[b], counts[a]) })
	return forms
}

// suspected lists the targets of which only a sample was read, and which some field may refer to.
func (t *taking) suspected() []*target {
	return slices.DeleteFunc(slices.Clone(t.targets), func(to *target) bool {
		return !to.field.entity.result.Sampled || !slices.ContainsFunc(t.tallies, func(field *tally) bool {
			return field.aims[to] != unaimed || field.links[to] != nil
		})
	})
}
