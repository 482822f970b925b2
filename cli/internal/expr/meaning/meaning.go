// Package meaning implements the types that are held as text but don't compare as text: enums, citext, inet and cidr. A
// [core.Meaning] on a text type says which it is, and nil means plain text.
//
// [HasEquality] and [HasOrder] say what ferry can do with a type, [Common] what two types become when they meet, and [Key] how
// to compare values.
package meaning

import (
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// The types that a cast can name.
var (
	Citext = &core.Meaning{Name: "citext", Kind: core.MeaningCaseless}
	Inet   = &core.Meaning{Name: "inet", Kind: core.MeaningAddress}
	Cidr   = &core.Meaning{Name: "cidr", Kind: core.MeaningNetwork}
)

// Of returns the meaning of a type, or of an array's elements. It is nil for plain text and for other kinds.
func Of(t core.Type) *core.Meaning {
	if t.Kind == core.KindArray {
		return Of(*t.Elem)
	}
	return t.Meaning
}

// With returns t with a meaning on its text, or on its elements' text. Other kinds stay as they are.
func With(t core.Type, m *core.Meaning) core.Type {
	switch t.Kind {
	case core.KindArray:
		return core.ArrayOf(With(*t.Elem, m))
	case core.KindText:
		t.Meaning = m
	default:
	}
	return t
}

// Strip returns t with no meaning at any depth.
func Strip(t core.Type) core.Type {
	if t.Kind == core.KindArray {
		return core.ArrayOf(Strip(*t.Elem))
	}
	t.Meaning, t.Members = nil, slices.Clone(t.Members)
	for i := range t.Members {
		t.Members[i].Type = Strip(t.Members[i].Type)
	}
	return t
}

// TypeName is [core.Type.String] with the meaning's name in place of text.
func TypeName(t core.Type) string {
	switch {
	case t.Kind == core.KindArray:
		return TypeName(*t.Elem) + "[]"
	case t.Meaning != nil:
		return t.Meaning.Name
	}
	return t.String()
}

// Is reports whether m, which may be nil, is of one of the kinds.
func Is(m *core.Meaning, kinds ...core.MeaningKind) bool {
	return m != nil && slices.Contains(kinds, m.Kind)
}

// IsAddress reports whether m is inet or cidr.
func IsAddress(m *core.Meaning) bool { return Is(m, core.MeaningAddress, core.MeaningNetwork) }

// IsText reports whether the functions of text take m without a cast.
func IsText(m *core.Meaning) bool {
	return m == nil || Is(m, core.MeaningCaseless, core.MeaningCollated, core.MeaningUnordered)
}

// IsUnknown reports whether m is a type of which ferry knows nothing but its text.
func IsUnknown(m *core.Meaning) bool { return !IsText(m) && !HasOrder(m) }

// HasOrder reports whether ferry knows how values of m sort.
func HasOrder(m *core.Meaning) bool {
	return m == nil || IsAddress(m) || Is(m, core.MeaningEnum, core.MeaningCaseless)
}

// HasEquality reports whether ferry knows when values of m are equal.
func HasEquality(m *core.Meaning) bool { return HasOrder(m) || m.Kind == core.MeaningUnordered }

// Same reports whether two meanings, which may be nil, are one type.
func Same(a, b *core.Meaning) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Name == b.Name && a.Folding == b.Folding && slices.Equal(a.Labels, b.Labels)
}

// Common returns the meaning that values of a and b take when they meet, as in a comparison or a
// `case`. As in PostgreSQL, a citext that meets text is text, and an enum can't meet text at all.
func Common(a, b *core.Meaning) (_ *core.Meaning, ok bool) {
	switch {
	case Same(a, b), a != nil && b == Citext && a.Kind == b.Kind: // a column knows its folding, and a cast doesn't
		return a, true
	case b != nil && a == Citext && a.Kind == b.Kind:
		return b, true
	case IsAddress(a) && IsAddress(b):
		if a.Kind == b.Kind {
			return a, true
		}
		return Inet, true
	case !IsText(a) || !IsText(b), Is(a, core.MeaningCaseless) && Is(b, core.MeaningCaseless):
		return nil, false
	case !HasEquality(a), !HasOrder(a) && HasEquality(b):
		return a, true
	case !HasOrder(b):
		return b, true
	}
	return nil, true
}
