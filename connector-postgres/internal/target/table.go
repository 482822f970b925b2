// Package target plans a load. It compares a run's target specs with the database, and decides on each target's columns, DDL and
// checks. It commits nothing.
//
// [Plan] returns a [Table] for each target, as the Detail of its plan. Package sink carries that out. The work is split up like
// this:
//
//   - plan.go runs the stages, and facts.go reads the catalog for them.
//   - create.go plans a new table. shared.go, functions.go and sequences.go provide what it needs, and rules.go decides which of
//     the source's rules it can have. trial.go tries DDL that the server may refuse.
//   - fit.go checks a table that exists, and triggers.go what writing to it would fire.
//   - keys.go plans how duplicate keys are caught, and references.go when foreign keys are enforced.
package target

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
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
	// Independent means that the table can be created in parallel with others: its DDL changes no other table, and no other's needs
	// it.
	Independent bool `json:"apart,omitempty"`
	// OID is that of a table that exists.
	OID uint32 `json:"oid,omitempty"`

	Columns []Column `json:"columns"`
	// Schemas hold the operators of the columns' types.
	Schemas []string `json:"schemas,omitempty"`
	// Constraints describes, by the name that the server's errors give, those that a row can break.
	Constraints map[string]Constraint `json:"constraints,omitempty"`
	// Checks are those that a dry run can try.
	Checks []Check `json:"checks,omitempty"`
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
	// TracksKeys means that no index of the target catches two records with one key. Each key is then also written to a table of seen
	// keys, which has a unique index.
	TracksKeys bool `json:"claims,omitempty"`
	// SeekKeys means that each partition must look for its keys among the table's older rows, since no index would refuse a duplicate.
	SeekKeys bool `json:"seek_keys,omitempty"`
	// Merges means that a row replaces the stored one with its key, by INSERT ON CONFLICT.
	Merges bool `json:"merges,omitempty"`
	// Rewrites means that a followed table's rows can be found by key and written with no temporary table. Whole means that
	// the flow gives all of their columns, so that deleting one and inserting it again loses nothing.
	Rewrites bool `json:"rewrites,omitempty"`
	Whole    bool `json:"whole,omitempty"`
	// Cleared are the columns whose document fields are gone. An upsert or a sync resets them to their defaults; see vanished.go.
	Cleared  []string            `json:"cleared,omitempty"`
	FieldMap *owntables.FieldMap `json:"filling,omitempty"`
	// KeepsFieldMaps means that the table still has rows from earlier runs, so the field maps in its target record still apply.
	KeepsFieldMaps bool `json:"filled,omitempty"`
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
	// TriggersOff and Unforced are for a carried table. Each of the sink's transactions switches off its triggers and rules, or its
	// forced row security, and switches them on again before it commits. See [session.Lifted].
	TriggersOff bool `json:"quiet,omitempty"`
	Unforced    bool `json:"unforced,omitempty"`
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
	// Typed replaces a native Codec if `resume --accept-changes` turns a copied column into a computed one.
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

// Check is a check constraint over columns whose final values are in the flow's rows.
type Check struct {
	Name      string `json:"name"`
	Condition string `json:"condition"`
	// Columns are places among the table's.
	Columns []int `json:"columns"`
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
	// SkippedInLoad means that the server doesn't check the key during the load, because triggers are skipped.
	SkippedInLoad bool `json:"silenced,omitempty"`
	// AtStaging means that a query checks the key as rows are staged. Bound limits it to one partition's rows. ToStaged means that the
	// parent is being replaced too, so the query looks in the parent's staging table.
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
	// Follows means that the sequence goes to the position of the source's, whatever Column holds. Origin and Connection name the
	// source's.
	Follows    bool   `json:"follows,omitempty"`
	Origin     string `json:"origin,omitempty"`
	Connection string `json:"connection,omitempty"`
	// Spent means that the source's sequence is used up too. Limit, if set, is the furthest value that Column can hold.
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
