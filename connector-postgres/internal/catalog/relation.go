// Package catalog reads PostgreSQL's catalog into plain data that can be stored as JSON.
//
// [Describe] describes relations, in three round trips at most, however many are named. [DescribeNeeds] adds the functions and
// types that their rules depend on, and [DescribeDatabase] says what a target has and allows. [Query] runs any other catalog
// query. In all the SQL that they return, names outside pg_catalog carry their schema.
package catalog

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// Name is a name within a schema.
type Name = session.Name

// RelationKind is pg_class.relkind.
type RelationKind string

// The kinds of relation that hold rows.
const (
	Table            RelationKind = "r"
	PartitionedTable RelationKind = "p"
	View             RelationKind = "v"
	MaterializedView RelationKind = "m"
	ForeignTable     RelationKind = "f"
)

// IsTable reports whether the kind is a table, partitioned or not.
func (k RelationKind) IsTable() bool { return k == Table || k == PartitionedTable }

// ContainsAll reports whether a list of names, such as a key's columns, has each of some others.
func ContainsAll(all, some []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

// Relation is a table, a view or anything else in pg_class.
type Relation struct {
	Name Name         `json:"name"`
	OID  uint32       `json:"oid"`
	Kind RelationKind `json:"kind"`
	// Encoding is that of its database.
	Encoding session.Encoding `json:"encoding,omitempty"`
	// Unreplicated names, on a standby, an unlogged table that holds some of its rows.
	Unreplicated string `json:"unreplicated,omitempty"`
	// Size leaves the descendants out.
	Size Size `json:"size"`
	// Unpopulated marks a materialized view that can't be read until it is refreshed.
	Unpopulated bool       `json:"unpopulated,omitempty"`
	Can         Privileges `json:"can"`
	// RowSecurity means that policies apply to the current user; HasPolicies, that they are switched on at all.
	RowSecurity bool `json:"row_security,omitempty"`
	HasPolicies bool `json:"has_policies,omitempty"`
	HasGrants   bool `json:"has_grants,omitempty"`
	// ForcesPolicies means that they apply to the owner too.
	ForcesPolicies bool     `json:"forces_policies,omitempty"`
	Policies       []Policy `json:"policies,omitempty"`
	// Rewrites names its rewrite rules, less the one that makes a view.
	Rewrites []string `json:"rewrites,omitempty"`
	// Tuned means storage parameters, a tablespace or a replica identity.
	Tuned   bool   `json:"tuned,omitempty"`
	Comment string `json:"comment,omitempty"`

	Columns     []Column     `json:"columns,omitempty"`
	Constraints []Constraint `json:"constraints,omitempty"`
	Indexes     []Index      `json:"indexes,omitempty"`
	// ReferencedBy are the foreign keys that point here, the relation's own included.
	ReferencedBy []Constraint `json:"referenced_by,omitempty"`
	// Sequences are those that columns own or that their defaults name.
	Sequences []Sequence `json:"sequences,omitempty"`
	// LooseSequences are those that no column owns or names, and that come along with it. [Describe] leaves them out.
	LooseSequences []Sequence `json:"loose_sequences,omitempty"`
	// Triggers are the user's, not those behind constraints.
	Triggers []Trigger `json:"triggers,omitempty"`
	// Views are the views that read the relation.
	Views []Name `json:"views,omitempty"`

	// Owned marks a sequence that belongs to a column.
	Owned bool `json:"owned,omitempty"`
	// Parents are inherited from. If IsPartition, there is one, and it is partitioned.
	Parents     []Name `json:"parents,omitempty"`
	IsPartition bool   `json:"is_partition,omitempty"`
	// PartitionBound is the condition that a partition's rows meet.
	PartitionBound string `json:"partition_bound,omitempty"`
	// Descendants are the partitions or inheriting tables, at any depth.
	Descendants []Descendant `json:"descendants,omitempty"`
}

// Size is what the server knows of a relation's size without reading it.
type Size struct {
	// Rows is the last ANALYZE's count, scaled to the present size; -1 if there is none.
	Rows int64 `json:"rows"`
	// HeapBytes is the size of the main file, and Bytes adds the values stored out of line.
	HeapBytes int64 `json:"heap_bytes"`
	Bytes     int64 `json:"bytes"`
}

// Descendant is a partition, or a table that inherits.
type Descendant struct {
	Name Name         `json:"name"`
	OID  uint32       `json:"oid"`
	Kind RelationKind `json:"kind"`
	Size Size         `json:"size"`
}

// Privileges are the current user's on a whole relation.
type Privileges struct {
	UseSchema bool `json:"use_schema,omitempty"`
	Own       bool `json:"own,omitempty"`
	Select    bool `json:"select,omitempty"`
	Insert    bool `json:"insert,omitempty"`
	Update    bool `json:"update,omitempty"`
	Delete    bool `json:"delete,omitempty"`
}

// Column is a column of a relation.
type Column struct {
	Name string `json:"name"`
	Type Type   `json:"type"`
	// Collation is set if it is not the type's own.
	Collation *Collation `json:"collation,omitempty"`
	// Nondeterministic means that under its collation different texts can be equal.
	Nondeterministic bool `json:"nondeterministic,omitempty"`
	NotNull          bool `json:"not_null,omitempty"`
	// Default is the default or, in a generated column, the expression. Uses is what it needs.
	Default string `json:"default,omitempty"`
	Uses    Uses   `json:"uses,omitzero"`
	// Collated names the functions that Default calls under the database's own collation.
	Collated []string `json:"collated,omitempty"`
	// Identity is "a" for always or "d" for by default; Generated, "s" for stored or "v" for virtual.
	Identity  string `json:"identity,omitempty"`
	Generated string `json:"generated,omitempty"`
	// Owns is the sequence of an identity or serial column.
	Owns      uint32 `json:"owns,omitempty"`
	CanSelect bool   `json:"can_select,omitempty"`
	CanInsert bool   `json:"can_insert,omitempty"`
	Comment   string `json:"comment,omitempty"`
}

// Uses is what a definition depends on, beyond what every server has.
type Uses struct {
	// Columns are of the definition's own relation. A whole-row reference is not listed.
	Columns []string `json:"columns,omitempty"`
	// Types are found in the types of the relation's columns, or else are not described.
	Types     []Object `json:"types,omitempty"`
	Sequences []uint32 `json:"sequences,omitempty"`
	// Others are functions, operators, operator classes, collations and the like.
	Others []Object `json:"others,omitempty"`
}

// Object is anything in a database, as pg_identify_object names it.
type Object struct {
	OID      uint32 `json:"oid,omitempty"`
	Kind     string `json:"kind"`
	Identity string `json:"identity"`
	Schema   string `json:"schema,omitempty"`
	// Extension names the extension that the object belongs to, if any.
	Extension string `json:"extension,omitempty"`
}

// ConstraintKind is pg_constraint.contype.
type ConstraintKind string

// The kinds of constraint. Not-null is a property of the column.
const (
	PrimaryKey ConstraintKind = "p"
	Unique     ConstraintKind = "u"
	Check      ConstraintKind = "c"
	Exclusion  ConstraintKind = "x"
	ForeignKey ConstraintKind = "f"
)

// Constraint is a constraint of a table or a domain.
type Constraint struct {
	Name  string         `json:"name"`
	Table Name           `json:"table,omitzero"`
	Kind  ConstraintKind `json:"kind"`
	// Definition is what follows the name in ADD CONSTRAINT.
	Definition string   `json:"definition"`
	Columns    []string `json:"columns,omitempty"`
	Deferrable bool     `json:"deferrable,omitempty"`
	NotValid   bool     `json:"not_valid,omitempty"`
	// Derived marks the server's copy of a partitioned table's constraint, made for a partition.
	Derived bool `json:"derived,omitempty"`
	// Inherited marks a constraint that comes from a parent table.
	Inherited bool     `json:"inherited,omitempty"`
	Comment   string   `json:"comment,omitempty"`
	Uses      Uses     `json:"uses,omitzero"`
	Collated  []string `json:"collated,omitempty"`

	// The rest describes a foreign key. OnDelete is pg_constraint.confdeltype.
	References        Name     `json:"references,omitzero"`
	ReferencedColumns []string `json:"referenced_columns,omitempty"`
	OnDelete          string   `json:"on_delete,omitempty"`
	MatchFull         bool     `json:"match_full,omitempty"`
	// CanReference means that the user may make the key anew; CanFollow, read what it points at.
	CanReference bool `json:"can_reference,omitempty"`
	CanFollow    bool `json:"can_follow,omitempty"`
	// ToPartitioned means that References is partitioned, so that it holds no rows of its own.
	ToPartitioned bool `json:"to_partitioned,omitempty"`
	// ToPartition marks the server's copy of a key to a partitioned table, made for one of that table's partitions.
	ToPartition bool `json:"to_partition,omitempty"`
}

// Index is an index that is valid.
type Index struct {
	Name string `json:"name"`
	// Definition is the whole CREATE INDEX statement, less its Tablespace.
	Definition string `json:"definition"`
	Tablespace string `json:"tablespace,omitempty"`
	Method     string `json:"method"`
	// Keys leaves out the INCLUDE columns.
	Keys    []IndexKey `json:"keys"`
	Primary bool       `json:"primary,omitempty"`
	Unique  bool       `json:"unique,omitempty"`
	Partial bool       `json:"partial,omitempty"`
	// Deferrable marks a unique index whose check can be put off.
	Deferrable bool `json:"deferrable,omitempty"`
	// Constraint names the primary key, unique or exclusion constraint that the index serves.
	Constraint string `json:"constraint,omitempty"`
	// Derived marks a partition's part of a partitioned index.
	Derived   bool     `json:"derived,omitempty"`
	Clustered bool     `json:"clustered,omitempty"`
	Comment   string   `json:"comment,omitempty"`
	Uses      Uses     `json:"uses,omitzero"`
	Collated  []string `json:"collated,omitempty"`
}

// Policy is a row security policy. With no Roles, it is for all.
type Policy struct {
	Name        string   `json:"name"`
	Command     string   `json:"command"`
	Restrictive bool     `json:"restrictive,omitempty"`
	Roles       []string `json:"roles,omitempty"`
	Using       string   `json:"using,omitempty"`
	Check       string   `json:"check,omitempty"`
	Uses        Uses     `json:"uses,omitzero"`
}

// IndexKey is one key of an index.
type IndexKey struct {
	// Column is empty for an expression.
	Column string `json:"column,omitempty"`
	// Natural means the type's default operator class and the column's collation, so that
	// the index serves the column's plain = and <.
	Natural    bool `json:"natural,omitempty"`
	Descending bool `json:"descending,omitempty"`
}

// Sequence is a sequence with its position.
type Sequence struct {
	Name      Name   `json:"name"`
	OID       uint32 `json:"oid"`
	Type      string `json:"type"`
	Start     int64  `json:"start"`
	Increment int64  `json:"increment"`
	Min       int64  `json:"min"`
	Max       int64  `json:"max"`
	Cache     int64  `json:"cache"`
	Cycle     bool   `json:"cycle,omitempty"`
	// Last is the value last given out if Called, else the next. It is nil if the user may not see it.
	Last      *int64 `json:"last,omitempty"`
	Called    bool   `json:"called,omitempty"`
	CanSelect bool   `json:"can_select,omitempty"`
	CanUse    bool   `json:"can_use,omitempty"`
	CanSet    bool   `json:"can_set,omitempty"`
}

// Reached returns the last value that the sequence gave out, or was set to follow. It is nil if there is none, or it can't be read.
func (s *Sequence) Reached() *int64 {
	switch {
	case s.Last == nil || s.Called:
		return s.Last
	case *s.Last == s.Start:
		return nil
	default:
		return new(*s.Last - s.Increment)
	}
}

// Trigger is a user's trigger.
type Trigger struct {
	Name string `json:"name"`
	// Enabled is pg_trigger.tgenabled: "O" as usual, "D" never, "R" in replica mode, or "A" always.
	Enabled  string `json:"enabled"`
	OnInsert bool   `json:"on_insert,omitempty"`
	OnUpdate bool   `json:"on_update,omitempty"`
	OnDelete bool   `json:"on_delete,omitempty"`
	// SearchArguments are those of a tsvector_update_trigger: texts that each end in a NUL, in hexadecimal.
	SearchArguments string `json:"search_arguments,omitempty"`
}

// Column returns the column of that name, or nil.
func (r *Relation) Column(name string) *Column {
	return find(r.Columns, func(c Column) bool { return c.Name == name })
}

// MayInline reports whether planning a read of the table may inline a user's function, which then needs the user's search path.
// The server does that for each index expression. A partitioned table always counts, since its partitions' indexes are not
// described.
func (r *Relation) MayInline() bool {
	return r.Kind == PartitionedTable || slices.ContainsFunc(r.Indexes, func(index Index) bool {
		return slices.ContainsFunc(index.Uses.Others, func(used Object) bool { return used.Kind == "function" || used.Kind == "operator" })
	})
}

// PrimaryKey returns the primary key, or nil.
func (r *Relation) PrimaryKey() *Constraint {
	return find(r.Constraints, func(c Constraint) bool { return c.Kind == PrimaryKey })
}

// Sequence returns one of the relation's sequences, or nil.
func (r *Relation) Sequence(oid uint32) *Sequence {
	return find(r.Sequences, func(s Sequence) bool { return s.OID == oid })
}

// Columns returns the names of the keys, with an empty one for each expression.
func (i Index) Columns() []string {
	names := make([]string, len(i.Keys))
	for n, key := range i.Keys {
		names[n] = key.Column
	}
	return names
}

func find[T any](items []T, match func(T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return &items[i]
	}
	return nil
}
