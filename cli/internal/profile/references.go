package profile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// referent is a field that others may refer to: an entity's key, or the column that a foreign key names.
type referent struct {
	field *tally
	// keys is the tally that has all of the field's values. It is field itself, unless only a sample was read. Then the keys
	// are read again in full.
	keys *tally
	// opaque means that most keys are ObjectIds or UUIDs. Those never match by accident, so matching values prove a reference.
	// numeric means that most are numbers or the like. Any field of small numbers matches those, so a reference needs a name or
	// a foreign key too.
	opaque, numeric bool
	textual, mixed  bool
	// nonKey means that it is not its entity's key. Only a foreign key refers to it here, and unique.go finds the other fields
	// that do.
	nonKey bool
	// largest means that no other entity has more records. A key that matches another entity's key is taken to refer to the
	// larger entity, so this one refers to none unless its name says so.
	largest bool
}

// hint is evidence other than the values that a field refers to a referent.
type hint int

const (
	noHint hint = iota
	byName
	byForeignKey
)

// link counts the values of a field that are keys of one referent.
type link struct {
	asKey, asString int64
	// distinct counts the different values among them, and alone the values that are keys of no other referent.
	distinct, alone int64
	// dbrefs counts the DBRefs that name the referent's entity, and foundDBRefs those whose id exists. The counts above leave
	// DBRefs out.
	dbrefs, foundDBRefs int64
	// own counts the values that are in the very record that they match.
	own int64
}

func (l *link) found() int64 { return l.asKey + l.asString }

// add counts a value that was found. textual means that what it matches is text.
func (l *link) add(e *entry, textual bool) {
	if l.distinct++; e.kind == kindString && !textual {
		l.asString += e.count
	} else {
		l.asKey += e.count
	}
}

func (t *tally) link(to *referent) *link {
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

// referentAt returns the referent for a top-level field, which it makes on the first call. It returns nil if there is no such
// field.
func (t *profiler) referentAt(r *reader, name string) *referent {
	field := r.fields[name]
	if field == nil {
		return nil
	}
	if n := field.node; field.keyOf == nil {
		all, texts := n.scalars(), n.count(kindString)
		to := &referent{field: field, keys: field, opaque: 2*n.opaque() > all, textual: 2*texts > all, mixed: len(n.kinds) > 1}
		to.numeric = !to.opaque && 2*(texts-n.shaped(ShapeInteger)) <= all
		to.nonKey = !slices.Equal(r.entity.Key, []string{name})
		to.largest = !slices.ContainsFunc(t.readers, func(other *reader) bool { return other.size() > r.size() })
		field.keyOf, t.referents = to, append(t.referents, to)
	}
	return field.keyOf
}

// findHints makes the referents, and finds the fields whose names or foreign keys point to them.
func (t *profiler) findHints() {
	t.primary = make([]*referent, len(t.readers)+1)
	byNoun, byQualified := map[string][]*referent{}, map[string]*reader{}
	for i, r := range t.readers {
		if byQualified[cmp.Or(r.entity.Qualified, r.entity.Name)] = r; len(r.entity.Key) != 1 {
			continue
		}
		if t.primary[i+1] = t.referentAt(r, r.entity.Key[0]); t.primary[i+1] != nil {
			byNoun[r.noun()] = append(byNoun[r.noun()], t.primary[i+1])
		}
	}
	for _, field := range t.tallies {
		field.hints = map[*referent]hint{}
		for _, to := range namedBy(field, byNoun, t.primary[t.numbers[field.entity.result.Name]]) {
			if to != nil && to.field != field {
				field.hints[to] = byName
			}
		}
	}
	for _, r := range t.readers {
		for _, rule := range r.entity.Rules {
			if fk := rule.ForeignKey; fk != nil && len(fk.Fields) == 1 && byQualified[fk.Entity] != nil && r.fields[rule.Fields[0]] != nil {
				if to := t.referentAt(byQualified[fk.Entity], fk.Fields[0]); to != nil {
					r.fields[rule.Fields[0]].hints[to] = byForeignKey
				}
			}
		}
	}
	anyText := slices.ContainsFunc(t.referents, func(to *referent) bool { return !to.opaque && !to.numeric })
	for _, field := range t.tallies {
		byValue := field.node.opaque() > 0 || anyText && field.node.count(kindString) > 0
		field.mayRefer = len(field.hints) > 0 || field.node.count(kindDBRef) > 0 || byValue && (field.keyOf == nil || !field.keyOf.largest)
	}
}

// namedBy returns the referents that a field's name suggests. `customer` and `billingCustomerId` both suggest the key of
// `customers`.
func namedBy(field *tally, byNoun map[string][]*referent, own *referent) []*referent {
	parts := Words(field.label)
	suffixed := len(parts) > 1 && slices.Contains([]string{"id", "ids", "ref", "refs", "key", "code"}, parts[len(parts)-1])
	if suffixed {
		parts = parts[:len(parts)-1]
	}
	for from := 0; from < len(parts) && (from == 0 || suffixed); from++ {
		noun := strings.Join(parts[from:], "")
		if noun == "parent" && byNoun["parents"] == nil {
			return []*referent{own}
		}
		if named := lookUpNoun(byNoun, noun); named != nil {
			return named
		}
	}
	return nil
}

// noun is the entity's name as one word in lower case, without its schema.
func (r *reader) noun() string {
	return strings.Join(Words(r.result.Name[strings.LastIndexByte(r.result.Name, '.')+1:]), "")
}

// lookUpNoun finds a noun in the singular or the plural.
func lookUpNoun[T any](byNoun map[string][]T, noun string) []T {
	for _, form := range []string{noun, noun + "s", noun + "es", strings.TrimSuffix(noun, "y") + "ies", strings.TrimSuffix(noun, "s")} {
		if byNoun[form] != nil {
			return byNoun[form]
		}
	}
	return nil
}

// plain counts the field's scalar values that are not DBRefs.
func (t *tally) plain() int64 { return t.node.scalars() - t.node.count(kindDBRef) }

// leastDistinct is how many different values must match before that says anything by itself.
const leastDistinct = 5

// copiesKey reports whether the field repeats its own record's key, as an `id` beside `_id` does. If some of its values name
// other records, as a thread's `root` does, it is a reference unless its name is `id` too.
func (t *tally) copiesKey(l *link) bool {
	return l.own > 0 && l.own == l.found() || strings.EqualFold(t.label, "id") && 2*l.own > l.found()
}

// refersTo judges whether a field's plain values are references to a referent.
func (t *tally) refersTo(to *referent) bool {
	l, plain := t.link(to), t.plain()
	switch {
	case t.hints[to] == byForeignKey:
		return true
	case plain == 0:
		return false
	case to.field.entity == t.entity && l.found()+l.dbrefs == 0 && t.field.Uniqueness != "": // a second id, as `userId` in `users`
		return false
	case t.copiesKey(l):
		return false
	case t.hints[to] == byName, l.dbrefs > 0:
		return 2*l.found() >= plain || to.opaque && 2*t.node.opaque() >= plain
	case t.keyOf != nil && t.entity.size() >= to.field.entity.size():
		return false
	case t.keyOf == nil && to.opaque:
		return 2*l.found() >= plain || l.found() > 0 && 2*t.node.opaque() >= plain
	default:
		return 10*l.found() >= 9*plain && (to.opaque || l.distinct >= leastDistinct)
	}
}

// references returns the references that a field makes. Its plain values, dangling ones included, are counted under the
// likeliest referent. A value that only another referent has is counted under that one.
func (t *tally) references() (references []Reference) {
	for to := range t.hints {
		t.link(to)
	}
	referents := slices.SortedFunc(maps.Keys(t.links), func(a, b *referent) int {
		return cmp.Or(cmp.Compare(t.weight(b), t.weight(a)), cmp.Compare(a.field.entity.size(), b.field.entity.size()),
			cmp.Compare(a.field.entity.result.Name, b.field.entity.result.Name), cmp.Compare(a.field.node.name, b.field.node.name))
	})
	likeliest, unmatched := -1, t.plain()
	for _, to := range referents {
		l := *t.links[to]
		r := Reference{
			Entity: t.entity.result.Name, Path: t.field.Path, Field: t.field, To: to.field.entity.result.Name, ToField: to.field.node.name,
			NonKey: to.nonKey, Target: to.field.field, InArray: t.inArray, Declared: t.hints[to] == byForeignKey, Values: l.dbrefs,
			Dangling: Figure{l.dbrefs - l.foundDBRefs, t.entity.result.Sampled},
		}
		switch refers := t.refersTo(to); {
		case refers && likeliest < 0:
			likeliest, r.Values, unmatched = len(references), r.Values+l.found(), unmatched-l.found()
		case refers && r.Declared:
			r.Values, r.Dangling.Count = t.plain(), t.plain()-l.found()
		case refers && to.opaque && l.alone > 0 && !references[likeliest].Declared:
			r.Values, unmatched = r.Values+l.alone, unmatched-l.alone
		case l.dbrefs > 0:
			l.asKey, l.asString = 0, 0
		default:
			continue
		}
		r.Forms = l.forms()
		references = append(references, r)
	}
	if likeliest >= 0 {
		references[likeliest].Values += unmatched
		references[likeliest].Dangling.Count += unmatched
	}
	return references
}

// weight ranks the referents of a field, by how many of its values they have. A matching name doubles that, and a foreign key
// beats all else.
func (t *tally) weight(to *referent) int64 {
	switch found := t.links[to].found(); t.hints[to] {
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

// suspected lists the referents that some field may refer to, and of whose entity only a sample was read.
func (t *profiler) suspected() []*referent {
	return slices.DeleteFunc(slices.Clone(t.referents), func(to *referent) bool {
		return !to.field.entity.result.Sampled || !slices.ContainsFunc(t.tallies, func(field *tally) bool {
			return field.hints[to] != noHint || field.links[to] != nil
		})
	})
}
