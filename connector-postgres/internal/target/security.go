package target

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

func enableRowSecurity(table catalog.Name) string {
	return "ALTER TABLE " + table.SQL() + " ENABLE ROW LEVEL SECURITY"
}

// carrySecurity switches row security on as a table is created, so that default privileges never show its rows.
// With no policy, only its owner sees any.
func (p *planner) carrySecurity(d *draft) {
	if d.plan.RowSecurity = d.spec.RowSecurity || len(d.rulesOf(registry.RowSecurity)) > 0; d.plan.RowSecurity {
		d.Prepare = append(d.Prepare, enableRowSecurity(d.Name))
	}
	if d.source == nil {
		return
	}
	// Without one of its restrictive policies, the others would let more rows through.
	var unrestricted obstacle
	for _, restrictive := range []bool{true, false} {
		for _, r := range d.rules {
			switch {
			case r.Policy == nil || r.Policy.Restrictive != restrictive:
			case unrestricted.why != "" && !restrictive:
				d.lose(r, unrestricted)
			case !p.carryPolicy(d, r) && restrictive:
				unrestricted.why = "it would let more rows through without " + r.Label
			}
		}
	}
	for _, r := range d.rulesOf(registry.Policies) {
		switch {
		case r.Policy != nil:
		case p.database.BypassesPolicies:
			d.Prepare = append(d.Prepare, "ALTER TABLE "+d.Name.SQL()+" FORCE ROW LEVEL SECURITY")
			d.keep(r)
		default:
			d.lose(r, obstacle{"it would hide the rows from this user, who must load and verify them", "connect as a role with BYPASSRLS, or bring the whole schema with `carry`"})
		}
	}
}

func (p *planner) carryPolicy(d *draft, r rules.Rule) bool {
	last, o := p.readByPolicy(d, r)
	for _, role := range r.Policy.Roles {
		if slices.Contains(p.lackingRoles, role) {
			o = obstacle{needing("the role `%s`", role).why, "run `CREATE ROLE " + session.Quote(role) + "` on the target's server"}
		}
	}
	if o.why != "" {
		d.lose(r, o)
	}
	if o.why != "" || !p.carries(d, r) {
		return false
	}
	create := func(table catalog.Name) string {
		kind := "PERMISSIVE"
		if r.Policy.Restrictive {
			kind = "RESTRICTIVE"
		}
		return strings.Join([]string{
			"CREATE POLICY", session.Quote(r.Policy.Name), "ON", table.SQL(), "AS", kind, "FOR", r.Policy.Command,
			"TO", cmp.Or(session.QuoteAll(r.Policy.Roles), "PUBLIC"),
		}, " ") + d.renames.Apply(r.SQL)
	}
	if !ddl.Has(r.SQL, "SELECT") { // a subquery names the table itself
		p.probe(d, r, create(d.trialTable()))
	}
	if last == d {
		d.Prepare = append(d.Prepare, create(d.Name))
	} else {
		p.earlyKeys = append(p.earlyKeys, earlyKey{d, last, create(d.Name)})
	}
	return true
}

// readByPolicy checks that a policy's subqueries will find the tables as they were, and returns the one that is prepared last.
func (p *planner) readByPolicy(d *draft, r rules.Rule) (last *draft, _ obstacle) {
	last = d
	if ddl.Has(r.SQL, "SELECT") && (!d.keepsNames(r.Fields) || d.Name.Name != d.source.Name.Name || d.Name != d.source.Name && ddl.Has(r.SQL, "FROM")) {
		return d, obstacle{why: "it has a subquery, and the table or its columns get other names"}
	}
	for _, object := range r.Uses.Others {
		name, _ := ddl.Qualified(object.Identity)
		other := p.draftOf(name)
		if !isRelation(object) || other == nil {
			continue
		}
		if other.source == nil || other.source.Name != name || slices.ContainsFunc(other.source.Columns, func(c catalog.Column) bool { return !other.keepsNames([]string{c.Name}) }) {
			return d, obstacle{why: "it reads `" + name.String() + "`, which this run reshapes"}
		}
		d.needsOrder, other.needsOrder = true, true
		if slices.Index(p.drafts, other) > slices.Index(p.drafts, last) {
			last = other
		}
	}
	return last, obstacle{}
}

// keepsNames reports whether these columns of the source are here unchanged, under their own names.
func (d *draft) keepsNames(fields []string) bool {
	return slices.Equal(d.renamed(fields), fields) && !d.changes(fields)
}

// protectSideTables hides the rows and keys that wait beside a table which has row security.
func (p *planner) protectSideTables(d *draft) {
	if d.plan.RowSecurity && d.Staged {
		d.Prepare = append(d.Prepare, enableRowSecurity(StagingName(p.settings.StateSchema, d.Name)))
	}
	if d.plan.RowSecurity && d.TracksKeys {
		d.Prepare = append(d.Prepare, enableRowSecurity(SeenKeysName(p.settings.StateSchema, d.Name)))
	}
}
