package profile

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// This file finds references to fields that are unique but not the key, such as codes, slugs and emails. Which fields are unique
// is known only once the spool has been counted. So the spool is read again, but only if some field that refers to no key shares
// most of its values with other fields.

// candidate is a field that may refer to a unique field, or be one.
type candidate struct {
	*tally
	// mentions has the entities that its name speaks of, each with the words that follow: "code" for `homeCountryCode`.
	mentions map[*reader]string
	// bare is its name as one word, less its own entity's name. lastWord is the last word of its name. Both lack a final s.
	bare, lastWord string
	// keysFound counts its values that are keys.
	keysFound int64
	overlaps  []*overlap

	// all is the tally that has all the field's values. It is the field's own, unless that is a sample and the field was read
	// again. unproven means that it is unique in the sample, but not known to be so in all the records.
	all      *tally
	unproven bool
}

// naming is how strongly a field's name points to a unique field. Greater is stronger.
type naming int

const (
	unnamed     naming = iota
	sameName           // sku and products.sku
	namesEntity        // product_id and products.sku
	namesField         // product_sku and products.sku
)

var idWords = []string{"id", "uuid", "ref", "key", "code", "no", "num", "number"}

// findUniqueReferences adds the references to unique fields to the tallies' found.
func (t *profiler) findUniqueReferences(ctx context.Context) error {
	sources, targets := t.candidates()
	if err := t.countOverlaps(ctx, sources, targets); err != nil {
		return err
	}
	if err := t.readSuspectedFields(ctx, sources, targets); err != nil {
		return err
	}
	for _, from := range sources {
		if o := from.likeliest(from.isReference); o != nil && from.prefers(o) {
			from.found = []Reference{{
				Entity: from.entity.result.Name, Path: from.field.Path, Field: from.field, InArray: from.inArray,
				To: o.to.entity.result.Name, ToField: o.to.field.Path, NonKey: true, Target: o.to.field,
				Forms: o.forms(), Values: from.plain(), Dangling: Figure{from.plain() - o.found(), from.entity.result.Sampled},
			}}
		}
	}
	return nil
}

// candidates returns the fields that may refer to a unique field, and the unique fields that may be referred to.
func (t *profiler) candidates() (sources, targets []*candidate) {
	byNoun := map[string][]*reader{}
	for _, r := range t.readers {
		byNoun[r.noun()] = append(byNoun[r.noun()], r)
	}
	sampled := slices.ContainsFunc(t.readers, func(r *reader) bool { return r.result.Sampled })
	for _, tally := range t.tallies {
		n := tally.node
		if tally.field == nil || 2*(n.count(kindString)+n.count(kindInt)+n.count(kindObjectID)+n.count(kindUUID)) <= n.scalars() {
			continue
		}
		c := newCandidate(tally, byNoun)
		isKey, holdsKeys := tally.keyOf != nil && !tally.keyOf.nonKey, 2*c.keysFound >= c.filled()
		if c.field.Uniqueness != "" && !isKey && !holdsKeys && c.label != "" && c.kind().count == n.scalars() && c.kind().longest <= longestText {
			targets = append(targets, c)
		}
		switch {
		case n.count(kindDBRef) > 0, slices.ContainsFunc(c.found, func(r Reference) bool { return r.Declared }):
		case !sampled && 2*c.shared < c.filled():
		case holdsKeys && (!c.isCommonplace() || c.lastWord == "id" && c.keysFound == c.plain()):
		case c.isCommonplace() && len(c.mentions) == 0 && !c.isLongNumber():
		default:
			sources = append(sources, c)
		}
	}
	return sources, targets
}

func newCandidate(t *tally, byNoun map[string][]*reader) *candidate {
	const mostWords = 8
	words := Words(t.label)
	if t.node.name != t.label && t.node.name != "" { // author.id
		words = append(words, "id")
	}
	words = words[max(len(words)-mostWords, 0):]
	singular := func(words []string) string { return strings.TrimSuffix(strings.Join(words, ""), "s") }
	c := &candidate{tally: t, all: t, mentions: map[*reader]string{}, bare: singular(words), lastWord: singular(words[max(len(words)-1, 0):])}
	for first := range words {
		for end := first + 1; end <= len(words); end++ {
			noun, rest := strings.Join(words[first:end], ""), singular(words[end:])
			if noun == "parent" {
				c.mentions[t.entity] = rest
			}
			for _, r := range lookUpNoun(byNoun, noun) {
				if r == t.entity && first == 0 && t.field.Uniqueness != "" { // `user_no` in `users` is the record's own
					c.bare = cmp.Or(rest, c.bare)
				} else {
					c.mentions[r] = rest
				}
			}
		}
	}
	for _, r := range t.found {
		c.keysFound += r.Values - r.Dangling.Count
	}
	return c
}

// filled counts the field's values, less the empty strings, which stand for no reference.
func (c *candidate) filled() int64 { return c.plain() - c.node.shaped(ShapeEmpty) }

// kind describes the field's values of its commonest scalar kind.
func (c *candidate) kind() (commonest kindStats) {
	for _, s := range c.node.kinds {
		if s.kind >= kindBool && cmp.Or(cmp.Compare(s.count, commonest.count), cmp.Compare(s.kind, commonest.kind)) > 0 {
			commonest = s
		}
	}
	return commonest
}

// isCommonplace reports whether most values are numbers, dates or single letters, which unrelated fields share too.
func (c *candidate) isCommonplace() bool {
	n := c.node
	numbers := n.count(kindInt) + n.padded + n.shaped(ShapeInteger) + n.shaped(ShapeNumber) + n.shaped(ShapeDate)
	return 2*numbers > c.filled() || c.kind().longest <= 1
}

// isLongNumber reports whether the values have more digits than a counter has, as an ISBN or a barcode does.
func (c *candidate) isLongNumber() bool {
	const leastDigits = 10
	return c.kind().shortest >= leastDigits && c.node.shaped(ShapeDate) == 0
}

// isDistinctive reports whether the values are too long to match by accident, as ObjectIds, emails and most slugs are.
func (c *candidate) isDistinctive() bool {
	const leastMeanLength = 12
	return !c.isCommonplace() && c.kind().length >= leastMeanLength*c.kind().count
}

// total estimates how many values the field has in all the records.
func (c *candidate) total() float64 {
	return float64(c.plain()) * float64(c.entity.size()) / float64(max(c.entity.result.Records, 1))
}

func (c *candidate) naming(to *candidate) naming {
	switch rest, mentioned := c.mentions[to.entity]; {
	case mentioned && rest == to.bare:
		return namesField
	case mentioned && !to.isCommonplace() && (rest == "" || slices.Contains(idWords, rest)),
		mentioned && slices.Contains(idWords, rest) && slices.Contains(idWords, to.lastWord):
		return namesEntity
	case c.bare == to.bare, c.lastWord == to.bare:
		return sameName
	}
	return unnamed
}

// mayReferTo judges by all but the values that two fields share.
func (c *candidate) mayReferTo(to *candidate) bool {
	named, unique := c.naming(to), c.field.Uniqueness != ""
	switch {
	case to.unproven, c == to:
		return false
	case c.entity == to.entity && strings.HasSuffix(c.field.Path, "<name>"): // the spool doesn't say which record has a name
		return false
	case named >= namesEntity:
		return true
	case to.isCommonplace():
		return named == sameName && to.isLongNumber() && !unique
	case unique: // of two fields that share their values one for one, only the smaller can be taken to refer to the other
		return c.total() < to.total() && (named == sameName || to.isDistinctive())
	}
	return true
}

// isEcho reports whether the field mostly repeats a value of its own record, as a login that is usually the email does.
func (o *overlap) isEcho() bool { return 2*o.own > o.found()-o.empty }

// isReference judges whether the field shares enough values with a unique field. The less their names say, the more it takes.
func (c *candidate) isReference(o *overlap) bool {
	found, named := o.found()-o.empty, c.naming(o.to)
	switch {
	case found == 0 || 2*found < c.filled():
		return false
	case named >= namesEntity:
		return true
	case 2*o.distinct < c.distinct:
		return false
	case named == sameName || o.to.isDistinctive():
		return o.distinct >= 3
	}
	return 5*found >= 4*c.filled() && o.distinct >= leastDistinct
}

// likeliest returns the overlap with the unique field that the field most likely refers to, of those that pass a test, or nil.
func (c *candidate) likeliest(test func(*overlap) bool) *overlap {
	passed := slices.DeleteFunc(slices.Clone(c.overlaps), func(o *overlap) bool { return o.isEcho() || !c.mayReferTo(o.to) || !test(o) })
	if len(passed) == 0 {
		return nil
	}
	return slices.MaxFunc(passed, func(a, b *overlap) int {
		namedA, namedB := c.naming(a.to), c.naming(b.to)
		return cmp.Or(cmp.Compare(max(namedA, sameName), max(namedB, sameName)), cmp.Compare(a.found(), b.found()), cmp.Compare(namedA, namedB),
			cmp.Compare(a.to.total(), b.to.total()), cmp.Compare(b.to.entity.result.Name, a.to.entity.result.Name), cmp.Compare(b.to.field.Path, a.to.field.Path))
	})
}

// prefers reports whether a unique field explains the field's values better than the keys that they were taken for. Numbers
// often match both, and then the name decides: `country_code` is a code, and `country_id` a key.
func (c *candidate) prefers(o *overlap) bool {
	if 2*c.keysFound < c.filled() {
		return true
	}
	return c.naming(o.to) == namesField && (o.found() > c.keysFound || o.found() == c.keysFound && c.lastWord != "id")
}
