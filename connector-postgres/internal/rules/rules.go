// Package rules lists what a PostgreSQL table enforces or supplies, as one plain table would have it.
// The source describes those rules to the engine, and the sink carries them.
package rules

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Table is a relation with all that its rules need. It is the Definition of an entity.
type Table struct {
	*catalog.Relation
	catalog.Needs
	// CaseDigest is [catalog.FingerprintCase], if some rule depends on case.
	CaseDigest string `json:"case_digest,omitempty"`
}

// Rule is a rule in PostgreSQL's terms.
type Rule struct {
	registry.Rule
	// SQL is an expression, what follows a constraint's name, or an index's definition from USING on.
	SQL  string
	Uses catalog.Uses
	// Collated are the functions that it calls under the database's own locale.
	Collated []string
	// Bounded means that it was a partition's, and that SQL now has the partition's bounds.
	Bounded bool
	// Obstacle, if set, says why no plain table can have it.
	Obstacle string

	// Those that apply are set. A key has both a Constraint and a Physical index.
	Column         *catalog.Column
	Constraint     *catalog.Constraint
	Physical       *catalog.Index
	Policy         *catalog.Policy
	Domain         *catalog.Type
	ExtensionTable *catalog.ExtensionTable
}

func newRule(kind registry.ObjectKind, owner catalog.Name, name, label string, args ...any) Rule {
	return Rule{Rule: registry.Rule{RuleID: registry.RuleID{Kind: kind, Name: owner.String() + "." + name}, Label: fmt.Sprintf(label, args...)}}
}

// named is newRule for something with a name of its own, which `leave_behind` also finds without the table's.
func named(kind registry.ObjectKind, table catalog.Name, what, name string) Rule {
	r := newRule(kind, table, name, "the %s `%s`", what, name)
	r.Alias = catalog.Name{Schema: table.Schema, Name: name}.String()
	return r
}

// Rules lists the table's rules, with those of its partitions and of its columns' domains.
func (t Table) Rules() (all []Rule) {
	for i := range t.Columns {
		all = append(all, t.ofColumn(&t.Columns[i])...)
	}
	all = slices.Concat(all, t.ofDomains(), ofConstraints(t.Relation), t.ofPartitions(), t.ofSecurity(), t.ofTriggers(), t.ofExtensions())
	for i := range all {
		r := &all[i]
		if r.Fields == nil {
			r.Fields = r.Uses.Columns
		}
		if ddl.Has(r.SQL, ".", "*") {
			r.Obstacle = "it reads the whole row"
		}
		for _, object := range t.Reach(r.Uses.Objects()) {
			if function := t.Function(object); function != nil {
				r.Needs = append(r.Needs, registry.RuleID{Kind: registry.Functions, Name: function.Name.String()})
			}
		}
		t.describe(r)
	}
	return all
}

func (t Table) ofColumn(column *catalog.Column) (all []Rule) {
	add := func(kind registry.ObjectKind, part, label string) *Rule {
		r := newRule(kind, t.Name, column.Name+"."+part, label, column.Name)
		r.Column, r.Fields = column, []string{column.Name}
		all = append(all, r)
		return &all[len(all)-1]
	}
	if key := t.PrimaryKey(); column.NotNull && t.Kind != catalog.ForeignTable && (key == nil || !slices.Contains(key.Columns, column.Name)) {
		add(registry.NotNulls, "not_null", "the NOT NULL of `%s`")
	}
	switch {
	case column.Generated != "":
		r := add(registry.GeneratedColumns, "generated", "the expression of the generated column `%s`")
		r.SQL, r.Uses, r.Collated, r.Fills = column.Default, column.Uses, column.Collated, column.Name
		r.Fields = append(r.Fields, slices.DeleteFunc(slices.Clone(column.Uses.Columns), func(name string) bool { return name == column.Name })...)
	case column.Default != "" || column.Identity != "" && column.Owns != 0: // a partition's identity column owns no sequence
		r := add(registry.Defaults, "default", "the default of `%s`")
		r.SQL, r.Uses, r.Constant = column.Default, column.Uses, column.Default != "" && catalog.IsConstant(column.Default)
	}
	if column.Collation != nil && t.Kind != catalog.View && t.Kind != catalog.MaterializedView {
		add(registry.Locale, "collation", "the collation of `%s`")
	}
	return all
}

func (t Table) ofDomains() (all []Rule) {
	seen := map[catalog.Name]bool{}
	for i := range t.Columns {
		t.Columns[i].Type.Walk(func(part *catalog.Type) {
			if part.Kind != catalog.Domain || part.BuiltIn() || part.Extension != "" || seen[part.Name] {
				return
			}
			seen[part.Name] = true
			for _, r := range OfDomain(part) {
				r.Fields = []string{t.Columns[i].Name}
				all = append(all, r)
			}
		})
	}
	return all
}

// OfDomain lists a domain's own rules.
func OfDomain(t *catalog.Type) (all []Rule) {
	if t.Default != "" {
		r := newRule(registry.Defaults, t.Name, "default", "the default of the domain `%s`", t.Name.Name)
		r.SQL, r.Uses, r.Domain, r.Constant = t.Default, t.Uses, t, catalog.IsConstant(t.Default)
		all = append(all, r)
	}
	if t.NotNull {
		r := newRule(registry.NotNulls, t.Name, "not_null", "the NOT NULL of the domain `%s`", t.Name.Name)
		r.Domain = t
		all = append(all, r)
	}
	for i, check := range t.Checks {
		r := newRule(registry.Checks, t.Name, check.Name, "the check `%s` of the domain `%s`", check.Name, t.Name.Name)
		r.SQL, r.Uses, r.Collated, r.Constraint, r.Domain = check.Definition, check.Uses, check.Collated, &t.Checks[i], t
		if check.NotValid {
			r.Obstacle = "it is NOT VALID, and would refuse the older rows"
		}
		all = append(all, r)
	}
	return all
}

// ofConstraints lists a relation's checks, foreign keys and indexes.
func ofConstraints(relation *catalog.Relation) (all []Rule) {
	for i, constraint := range relation.Constraints {
		var r Rule
		switch {
		case constraint.Kind == catalog.Check:
			r = named(registry.Checks, relation.Name, "check", constraint.Name)
		case constraint.Kind == catalog.ForeignKey && (!constraint.Derived || relation.IsPartition && !constraint.ToPartition):
			r = named(registry.ForeignKeys, relation.Name, "foreign key", constraint.Name)
			r.Fields, r.Needs = constraint.Columns, []registry.RuleID{{Name: constraint.References.String()}}
		default:
			continue
		}
		r.SQL, r.Uses, r.Collated, r.Constraint = constraint.Definition, constraint.Uses, constraint.Collated, &relation.Constraints[i]
		all = append(all, r)
	}
	for i, index := range relation.Indexes {
		kind, what := registry.Indexes, "index"
		switch {
		case index.Primary:
			kind, what = registry.PrimaryKeys, "primary key"
		case index.Unique:
			kind, what = registry.UniqueIndexes, "unique index"
		case index.Constraint != "":
			kind, what = registry.UniqueIndexes, "exclusion constraint"
		}
		r := named(kind, relation.Name, what, index.Name)
		r.SQL, r.Uses, r.Collated, r.Physical = ddl.From(index.Definition, "USING"), index.Uses, index.Collated, &relation.Indexes[i]
		if at := slices.IndexFunc(relation.Constraints, func(c catalog.Constraint) bool { return c.Name == index.Constraint }); at >= 0 {
			r.Constraint = &relation.Constraints[at]
		}
		all = append(all, r)
	}
	return all
}

func (t Table) ofSecurity() (all []Rule) {
	if t.HasPolicies {
		all = append(all, newRule(registry.RowSecurity, t.Name, "row_security", "the row security of `%s`", t.Name))
	}
	if t.HasPolicies && t.ForcesPolicies {
		r := newRule(registry.Policies, t.Name, "force_row_security", "the row security that `%s` forces on its owner", t.Name)
		r.Needs = []registry.RuleID{all[0].RuleID}
		all = append(all, r)
	}
	for i, policy := range t.Policies {
		r := named(registry.Policies, t.Name, "policy", policy.Name)
		r.SQL, r.Uses, r.Policy = policySQL(policy), policy.Uses, &t.Policies[i]
		if t.HasPolicies {
			r.Needs = []registry.RuleID{all[0].RuleID}
		}
		all = append(all, r)
	}
	return all
}

// policySQL is what follows a policy's roles in CREATE POLICY.
func policySQL(policy catalog.Policy) (sql string) {
	if policy.Using != "" {
		sql += " USING (" + policy.Using + ")"
	}
	if policy.Check != "" {
		sql += " WITH CHECK (" + policy.Check + ")"
	}
	return sql
}

func (t Table) ofTriggers() (all []Rule) {
	for _, trigger := range t.Triggers {
		r := named(registry.Triggers, t.Name, "trigger", trigger.Name)
		// The arguments of tsvector_update_trigger are the column that it fills, a configuration, and the columns that it reads.
		raw, _ := hex.DecodeString(trigger.SearchArguments)
		if arguments := strings.Split(strings.TrimSuffix(string(raw), "\x00"), "\x00"); len(arguments) > 2 {
			r.Fills, r.Fields = arguments[0], append([]string{arguments[0]}, arguments[2:]...)
		}
		all = append(all, r)
	}
	for _, name := range t.Rewrites {
		all = append(all, named(registry.Triggers, t.Name, "rewrite rule", name))
	}
	for i := range all {
		all[i].Obstacle = "only `carry` brings triggers and rewrite rules"
	}
	return all
}

// ofExtensions lists the rows that users have added to extensions' tables, since the table's values may depend on them.
func (t Table) ofExtensions() (all []Rule) {
	for i, table := range t.ExtensionTables {
		r := Rule{ExtensionTable: &t.ExtensionTables[i]}
		r.RuleID, r.Label = registry.RuleID{Kind: registry.Settings, Name: table.Name.String()}, fmt.Sprintf("the rows that were added to `%s` of the extension `%s`", table.Name, table.Extension)
		if at := slices.IndexFunc(t.Columns, func(c catalog.Column) bool { return c.Type.Underlying().Extension == table.Extension }); at >= 0 {
			r.Fields = []string{t.Columns[at].Name}
		}
		if table.Rows == nil {
			r.Obstacle = "they can't be read, or take more than 1 MiB"
		}
		all = append(all, r)
	}
	return all
}

// Check is the condition of a check constraint, in brackets.
func Check(definition string) string {
	condition := ddl.From(definition, "(")
	return condition[:strings.LastIndexByte(condition, ')')+1]
}

func notNullCheck(column string) string { return "CHECK ((" + session.Quote(column) + " IS NOT NULL))" }
