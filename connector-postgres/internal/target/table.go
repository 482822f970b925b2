// Package target plans a load: it holds a run's specs against the database, and decides on the
// columns, the DDL and the checks of each target. It writes nothing.
//
// [Plan] gives a [Table] for each target, which travels as the Detail of its plan.
package target

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Table is all that the sink must remember of a target.
type Table struct {
	Format int `json:"format"`
	Relation
	// Place is the target's place in the plan. Its DDL may need that of earlier ones.
	Place int `json:"place,omitempty"`
	// Apart means that its DDL changes no other table, and that no other's needs it.
	Apart bool `json:"apart,omitempty"`
	// OID is that of a table that exists.
	OID uint32 `json:"oid,omitempty"`

	Columns []Column `json:"columns"`
	// Schemas hold the operators of the columns' types.
	Schemas []string `json:"schemas,omitempty"`
	// Constraints describes, by the name that the server's errors give, those that a row can break.
	Constraints map[string]Constraint `json:"constraints,omitempty"`
	// KeyIndex is the index that keeps the key unique, if there is or will be one.
	KeyIndex string `json:"key_index,omitempty"`

	// Shared are the types, sequences and the like that this target is the first to need.
	Shared []Object `json:"shared,omitempty"`
	// Prepare is run once, before the load.
	Prepare []string `json:"prepare,omitempty"`
	Later
	Sequences []Position `json:"sequences,omitempty"`

	// Staged means that rows wait in a staging table, from which Publish copies these columns.
	Staged  bool     `json:"staged,omitempty"`
	Publish []string `json:"publish,omitempty"`
	// Claims means that each key is also written to a table of the run's, whose index refuses a second one.
	Claims bool `json:"claims,omitempty"`
	// SeekKeys means that no index would refuse a key that the table already has.
	SeekKeys bool `json:"seek_keys,omitempty"`
	// Merges means that a row takes the place of the one with its key.
	Merges bool `json:"merges,omitempty"`
	// Rewrites means that a followed table's rows can be found by key and written with no temporary table. Whole means that
	// the flow gives all of their columns, so that deleting one and inserting it again loses nothing.
	Rewrites bool `json:"rewrites,omitempty"`
	Whole    bool `json:"whole,omitempty"`
	// Cleared are the columns that go back to their defaults then, although the flow does not give them.
	Cleared []string       `json:"cleared,omitempty"`
	Filling *books.Filling `json:"filling,omitempty"`
	// Filled means that the table may still hold what the fillings in its record tell of.
	Filled bool `json:"filled,omitempty"`
	// UserPath means that reading the table takes the role's search path.
	UserPath bool `json:"user_path,omitempty"`
	// RowSecurity means that policies apply, which COPY can't honour.
	RowSecurity  bool `json:"row_security,omitempty"`
	SkipTriggers bool `json:"skip_triggers,omitempty"`
	// Fires means that the load fires triggers or rules, and FiresRules that some are rules on INSERT, which COPY would pass by.
	Fires      bool `json:"fires,omitempty"`
	FiresRules bool `json:"fires_rules,omitempty"`
	// Unchecked are the unique keys that skipping triggers leaves unchecked.
	Unchecked [][]string `json:"unchecked,omitempty"`
	// Quiet and Unforced mark a carried table whose owner switches off its triggers and rules, and its forced row security. See [session.Lifted].
	Quiet    bool `json:"quiet,omitempty"`
	Unforced bool `json:"unforced,omitempty"`
	// Deferred means that some check may wait for the commit.
	Deferred bool `json:"deferred,omitempty"`
}

// Relation is a table's name.
type Relation struct {
	Name        catalog.Name `json:"name"`
	Partitioned bool         `json:"partitioned,omitempty"`
}

// Rows names the table's own rows in SQL: those of its partitions, but not those of tables that inherit from it.
func (r Relation) Rows() string {
	if r.Partitioned {
		return r.Name.SQL()
	}
	return "ONLY " + r.Name.SQL()
}

// Column is one of the flow's columns.
type Column struct {
	Name  string     `json:"name"`
	SQL   string     `json:"sql"`
	Codec wire.Codec `json:"codec"`
	// Typed takes the place of a native Codec if an accepted change has the column computed.
	Typed wire.Codec `json:"typed,omitzero"`
	// Generated means that the server computes the value, and Fixed that it lets no UPDATE set it.
	Generated bool `json:"generated,omitempty"`
	Fixed     bool `json:"fixed,omitempty"`
	// Default is the SQL that computes a value in place of a null, for `or_default`.
	Default string `json:"default,omitempty"`
	// Absent marks a column that is neither written nor read, and must be null: a catch-all that the table
	// has no column for, or a generated column over others that the flow changes.
	Absent bool `json:"absent,omitempty"`
}

// Constraint is a constraint or a unique index.
type Constraint struct {
	// Shown is the name that the user knows it by, if that is another.
	Shown   string   `json:"shown,omitempty"`
	Columns []string `json:"columns,omitempty"`
}

// Object is something that several tables may share.
type Object struct {
	Create string `json:"create"`
	Drop   string `json:"drop"`
}

// Later is what is built or restored after the load.
type Later struct {
	Steps       []Step       `json:"steps,omitempty"`
	ForeignKeys []ForeignKey `json:"foreign_keys,omitempty"`
	Switches    []Switch     `json:"switches,omitempty"`
}

// Step makes an index or a constraint.
type Step struct {
	Table catalog.Name `json:"table"`
	Name  string       `json:"name"`
	// Build makes an index, and may run beside others. Attach makes a constraint. Either may be empty.
	Build  string `json:"build,omitempty"`
	Attach string `json:"attach,omitempty"`
	// Unique are the columns, if the index is unique over just those, in all rows and at once.
	Unique  []string `json:"unique,omitempty"`
	Primary bool     `json:"primary,omitempty"`
	// Armed marks a check that a followed run attaches only at cutover, NOT VALID. Validate, if set, is run after that.
	Armed    bool   `json:"armed,omitempty"`
	Validate string `json:"validate,omitempty"`
}

func (s Step) statements() []string {
	return slices.DeleteFunc([]string{s.Build, s.Attach, s.Validate}, func(sql string) bool { return sql == "" })
}

// ForeignKey is a foreign key of a target or of one of its partitions.
type ForeignKey struct {
	Table      Relation `json:"table"`
	Name       string   `json:"name"`
	Columns    []string `json:"columns"`
	To         Relation `json:"to"`
	ToColumns  []string `json:"to_columns"`
	MatchFull  bool     `json:"match_full,omitempty"`
	Definition string   `json:"definition"`
	Comment    string   `json:"comment,omitempty"`

	// Pending means that the key is added after the load.
	Pending bool `json:"pending,omitempty"`
	// NotValid means that it was NOT VALID and stays so.
	NotValid bool `json:"not_valid,omitempty"`
	// Silenced means that it checks nothing during the load, as triggers are skipped.
	Silenced bool `json:"silenced,omitempty"`
	// AtStaging means that a query checks the staged rows that meet Bound, against other staged rows if ToStaged.
	AtStaging bool   `json:"at_staging,omitempty"`
	Bound     string `json:"bound,omitempty"`
	ToStaged  bool   `json:"to_staged,omitempty"`
	// Unindexed means that deleting each row that it refers to would scan the whole table.
	Unindexed bool `json:"unindexed,omitempty"`
}

// Add is the SQL that adds the key.
func (k ForeignKey) Add(notValid bool) string {
	sql := addConstraint(k.Table.Name, k.Name, k.Definition)
	if notValid {
		sql += " NOT VALID"
	}
	return withComment(sql, constraintOn(k.Table.Name, k.Name), k.Comment)
}

func addConstraint(table catalog.Name, name, definition string) string {
	return "ALTER TABLE " + table.SQL() + " ADD CONSTRAINT " + session.Quote(name) + " " + definition
}

// DropConstraint is the SQL that drops a constraint.
func DropConstraint(table catalog.Name, name string) string {
	return "ALTER TABLE " + table.SQL() + " DROP CONSTRAINT IF EXISTS " + session.Quote(name)
}

func constraintOn(table catalog.Name, name string) string {
	return "CONSTRAINT " + session.Quote(name) + " ON " + table.SQL()
}

// commentOn returns the statement that gives an object its comment, or none.
func commentOn(object, comment string) []string {
	if comment == "" {
		return nil
	}
	return []string{"COMMENT ON " + object + " IS " + catalog.Literal(comment)}
}

func withComment(sql, object, comment string) string {
	return strings.Join(append([]string{sql}, commentOn(object, comment)...), "; ")
}

// Position is how far a sequence must be moved.
type Position struct {
	Sequence   catalog.Name `json:"sequence"`
	Descending bool         `json:"descending,omitempty"`
	// Column holds the sequence's values as they are. It may be empty.
	Column string `json:"column,omitempty"`
	// Source is the last value that the source's sequence gave out, if that is known.
	Source *int64 `json:"source,omitempty"`
	// Follows means that the sequence goes where the source's stands, whatever Column holds. That is Origin, in Connection.
	Follows    bool   `json:"follows,omitempty"`
	Origin     string `json:"origin,omitempty"`
	Connection string `json:"connection,omitempty"`
	// Spent means that the source's has no next value either. Limit, if set, is the furthest value that Column can hold.
	Spent bool  `json:"spent,omitempty"`
	Limit int64 `json:"limit,omitempty"`
}

// As returns the table with the codecs for the columns that the engine sends now.
func (t *Table) As(columns []registry.Column) *Table {
	changed := t
	for i, column := range columns {
		if column.Type.Kind == registry.KindOpaque || t.Columns[i].Codec.Type.Kind != registry.KindOpaque {
			continue
		}
		if changed == t {
			changed = new(*t)
			changed.Columns = slices.Clone(t.Columns)
		}
		changed.Columns[i].Codec = t.Columns[i].Typed
	}
	return changed
}
