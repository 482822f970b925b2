package core

import (
	"context"
	"slices"
)

// RuleID identifies a rule among those of an entity.
type RuleID struct {
	Kind ObjectKind
	// Name is qualified, as `leave_behind` takes it: "public.users.users_email_key".
	Name string
}

// Rule is something that an entity enforces or supplies, such as a key, a check or a default. A source lists them all
// in [Entity].Rules, and a sink says what becomes of each in [TargetPlan].Rules. The verdict counts those that are not kept.
type Rule struct {
	RuleID
	// Label names it in a sentence: "the unique index `users_email_key`".
	Label string
	// Alias, if set, is another qualified name by which `leave_behind` finds it.
	Alias string
	// Fields are the top-level fields that it reads or governs.
	Fields []string
	// Fills, if set, is a field that the rule computes from Fields, as a generated column does. Its value can reveal
	// theirs.
	Fills string
	// Constant marks one of [Defaults] that is the same for every row, so that `or_default` can take it.
	Constant bool
	// Needs are the functions and tables that it depends on. If one of them is left behind, so is the rule.
	Needs []RuleID
	// Index and ForeignKey describe it to sinks of other systems. Each is nil if the rule has no such form.
	Index      *Index
	ForeignKey *ForeignKey
}

// LeftBy reports whether the user has chosen to leave the rule behind. No glob switches row security off.
func (r Rule) LeftBy(leave LeaveBehind) bool {
	if r.Kind == RowSecurity {
		return slices.Contains(leave, string(r.Kind)) || slices.Contains(leave, r.Name)
	}
	return leave.Covers(r.Kind, r.Name) || r.Alias != "" && leave.Covers(r.Kind, r.Alias) ||
		slices.ContainsFunc(r.Needs, func(need RuleID) bool { return leave.Covers(need.Kind, need.Name) })
}

// Index is a key or an index in no system's terms. If its rule is of the kind [PrimaryKeys] or [UniqueIndexes], the source
// promises that no two records agree on the typed forms of Keys, among those that pass Where and have no null key.
type Index struct {
	// Name is its own name, not qualified.
	Name string
	Keys []IndexKey
	// NullsEqual extends the promise to records with null keys, taking two nulls for equal.
	NullsEqual bool
	// Where picks the records that it has. Each is [FilterNull], [FilterNotNull], or [FilterIn] with one value
	// of text, an integer or a boolean.
	Where []Filter
	// Inexact means that the source's does more, such as ignore case or expire records. A sink still builds
	// the index, and does not count the rule as kept.
	Inexact bool
}

// IndexKey is one part of an [Index].
type IndexKey struct {
	// Path names a field, as in a [Selection].
	Path       []string
	Descending bool
}

// ForeignKey is a foreign key in no system's terms. Its own columns are its rule's Fields, in order.
type ForeignKey struct {
	// Name is its own name, not qualified.
	Name string
	// Entity is the Qualified name of what it refers to, in the same connection.
	Entity string
	Fields []string
	// OnDelete and OnUpdate are empty, or "RESTRICT", "CASCADE", "SET NULL" or "SET DEFAULT".
	OnDelete, OnUpdate string
}

// RuleFate is what a sink's plan does about one rule of a target's source.
type RuleFate struct {
	// Kept means that the target has the rule, or will get it.
	Kept bool
	// Why ends the sentence "it is left behind, as …". Help may say how to keep it.
	Why, Help string
}

// ColumnFor returns the column that stands for a field of Source: one that copies it unchanged or, failing that,
// one that the flow computes under the field's name. It returns nil if there is neither.
func (s *TargetSpec) ColumnFor(path ...string) (column *ColumnSpec, changed bool) {
	for i := range s.Columns {
		c := &s.Columns[i]
		named := len(path) == 1 && c.Name == path[0]
		switch {
		case slices.Equal(c.Path, path) || len(path) == 1 && c.Field == path[0]:
			if column == nil || changed || named {
				column, changed = c, false
			}
		case column == nil && named && c.Field == "" && c.Path == nil && c.Native == nil && !c.Rest:
			column, changed = c, true
		}
	}
	return column, changed
}

// SequenceReader is a source whose entities draw on sequences, which may move while a run reads.
type SequenceReader interface {
	// Sequences returns the last value that each sequence of the entities has given out, by its qualified name.
	// The engine asks when all is read, and passes the answer to [Completer.Complete].
	Sequences(ctx context.Context, entities []Entity) (map[string]int64, error)
}
