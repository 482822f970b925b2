package profile

import (
	"regexp"
	"slices"
)

// simplify finds the trees and the maps at and below a node. It merges the levels of each tree into one node, and likewise the
// values of each map. inSecret means that a field around the node is named like a secret.
func (w *walker) simplify(n *node, inSecret bool) {
	inSecret = inSecret || n.holdsSecrets || namesASecret(n.name)
	if via := levelBelow(n.elements); via != nil {
		n.tree = &Tree{Via: via.name, Depth: 1}
		for ; via != nil && via.elements != nil; via = n.elements.byName[n.tree.Via] {
			below := via.elements
			via.elements = nil
			w.merge(n.elements, below)
			n.tree.Depth++
		}
	}
	if w.namesAreData(n) || inSecret && slices.ContainsFunc(n.children, func(child *node) bool { return mayBeASecret(child.name) }) {
		w.makeMap(n)
	}
	for _, inner := range n.inside() {
		w.simplify(inner, inSecret)
	}
}

// simplifyRecord is simplify for the root. If the record itself has become a map, the fields that more than 5% of the records
// have stay fields, and the rarer ones join the map.
func (w *walker) simplifyRecord(root *node) {
	if root.values != nil {
		for _, child := range root.children {
			child.pinned = 20*child.present() > root.present()
		}
		w.makeMap(root)
	}
	for _, inner := range root.inside() {
		w.simplify(inner, false)
	}
}

// levelBelow returns the field of an array's elements that holds more elements like them, as `replies` does in comments. It
// returns nil if there is none.
func levelBelow(elements *node) (via *node) {
	if elements == nil {
		return nil
	}
	for _, child := range elements.children {
		if child.elements == nil || !alike(elements, child.elements, child.name) {
			continue
		}
		if via == nil || child.elements.present() > via.elements.present() || child.elements.present() == via.elements.present() && child.name < via.name {
			via = child
		}
	}
	return via
}

// alike reports whether two levels have nearly the same fields. If the inner level has the field via too, a majority of shared
// fields is enough.
func alike(outer, inner *node, via string) bool {
	shared := 0
	for _, child := range inner.children {
		if outer.byName[child.name] != nil {
			shared++
		}
	}
	if inner.byName[via] != nil {
		return 2*shared > len(inner.children)
	}
	all := len(outer.children) - 1 + len(inner.children) - shared
	return shared >= 2 && 4*shared >= 3*all
}

var (
	locale = regexp.MustCompile(`^[a-z]{2,3}([-_]([A-Z][a-z]{3}|[A-Za-z]{2}|\d{3})){0,2}$`)
	// Short names such as `id` and `to` look like locales too, so at least one name must match commonLocale.
	commonLocale = regexp.MustCompile(`^(en|de|fr|es|pt|ja|zh|ru|nl|ko|eng|deu|fra|spa|jpn|zho|rus|nld)\b|^[a-z]{2}[-_][A-Z]{2}$`)
	// code is a country's or a currency's.
	code = regexp.MustCompile(`^[A-Z]{2,3}$`)
)

// namesAreData reports whether an object's names are data, such as ids, locales or currency codes. It is for objects with few
// names, since adopt has already made maps of those with many.
func (w *walker) namesAreData(n *node) bool {
	const leastCodes, leastSparse = 3, 20
	var names []string
	var values int64
	byKind := map[kind]int64{}
	for _, child := range n.children {
		names, values = append(names, child.name), values+child.present()-child.count(kindNull)
		for _, s := range child.kinds {
			if s.kind == kindDouble || s.kind == kindDecimal {
				s.kind = kindInt
			}
			byKind[s.kind] += s.count
		}
	}
	all := func(test func(string) bool) bool {
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !test(name) })
	}
	uniform := false
	for k, count := range byKind {
		uniform = uniform || k != kindNull && 10*count >= 9*values
	}
	switch {
	case all(w.looksLikeData):
		return true
	case all(locale.MatchString) && len(names) > 1 && slices.ContainsFunc(names, commonLocale.MatchString):
		return true
	case all(code.MatchString):
		return uniform && len(names) >= leastCodes
	default: // many names for one kind of value, and each object has few of them
		return uniform && len(names) >= leastSparse && 5*values < n.count(kindObject)*int64(len(names))
	}
}
