package carry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

func quote(name string) string { return session.Quote(name) }

// has reports whether the target knows a role that a statement names.
func (g *targetSurvey) has(role pgdump.Token) bool {
	_, known := g.Roles[role.Name()]
	return known || role.Text == "PUBLIC" || role.Text == "public"
}

// fitRoles drops the statements about roles that the target lacks, or that the user can't become.
// It refuses where that would let someone do more than in the source.
func (p *planner) fitRoles() {
	var changed []string
	owners := map[*item]string{}
	for _, it := range p.kept() {
		if owner, kept := p.fitOwner(it); owner != "" {
			if owners[it] = owner; !kept {
				changed = append(changed, fmt.Sprintf("%s, from `%s`", it, owner))
			}
		}
		switch tokens := it.tokens(); {
		case it.kind() == registry.Grants:
			p.fitGrants(it, owners[it.subject()])
		case it.Type == "POLICY":
			p.checkPolicy(it, tokens)
		case it.Type == "USER MAPPING" && !p.targetSurvey.has(tokens.At(4)), it.Type == setting && tokens.Begins("ALTER", "ROLE") && !p.targetSurvey.has(tokens.At(2)):
			it.left = "with its role"
			p.droppedGrants = append(p.droppedGrants, it.String())
		}
	}
	p.plan.Except("owners_changed", "object has another owner", "objects have another owner", changed)
}

// fitOwner returns the item's owner in the source, if it has one, and whether it keeps it.
func (p *planner) fitOwner(it *item) (owner string, kept bool) {
	var tokens pgdump.Tokens
	i := slices.IndexFunc(it.Statements, func(sql string) bool {
		if !strings.HasPrefix(sql, "ALTER ") {
			return false
		}
		tokens = pgdump.Scan(sql)
		return tokens.Index("OWNER", "TO") == len(tokens)-3
	})
	if i < 0 {
		return "", true
	}
	owner = tokens[len(tokens)-1].Name()
	chosen := p.covers(registry.Owners)
	handOver := p.targetSurvey.Roles[owner] && !chosen
	if !handOver || owner == p.targetSurvey.User && !it.present {
		it.Statements = slices.Delete(slices.Clone(it.Statements), i, i+1)
	}
	kept = handOver || owner == p.targetSurvey.User
	if !kept && !chosen && it.object != nil && slices.Contains(p.Definers, it.object.address) {
		p.refuse(p.roleHelp(it, owner), "%s runs with the rights of its owner `%s`, and in the target would run with those of `%s`", it, owner, p.targetSurvey.User)
	}
	return owner, kept
}

func (p *planner) roleHelp(it *item, roles ...string) string {
	var statements []string
	for _, role := range roles {
		if _, known := p.targetSurvey.Roles[role]; !known {
			statements = append(statements, "CREATE ROLE "+quote(role)+";")
		}
		if !p.targetSurvey.Superuser && it.Type != "POLICY" {
			statements = append(statements, "GRANT "+quote(role)+" TO "+quote(p.targetSurvey.User)+";")
		}
	}
	return "in the target, run: " + strings.Join(statements, " ") + "\nor " + leaveHelp(p.leaveEntry(it))
}

func leaveHelp(entry string) string { return "add `" + entry + "` to `leave_behind`" }

func (p *planner) checkPolicy(it *item, tokens pgdump.Tokens) {
	var lacking []string
	for i := tokens.Index("TO"); i >= 0 && (tokens.At(i).Text == "TO" || tokens.At(i).Text == ","); i += 2 {
		if role := tokens.At(i + 1); !p.targetSurvey.has(role) {
			lacking = append(lacking, role.Name())
		}
	}
	if lacking != nil {
		p.refuse(p.roleHelp(it, lacking...)+", or `policies`; row security stays on", "%s is for `%s`, which the target lacks", it, strings.Join(lacking, "`, `"))
		it.left = asked // the trial has nothing to add
	}
}

// grant is a GRANT or a REVOKE, alone or within ALTER DEFAULT PRIVILEGES.
type grant struct {
	pgdump.Tokens
	// verb and grantee are places among the tokens.
	verb, grantee int
}

func readGrant(sql string) (g grant, ok bool) {
	g.Tokens = pgdump.Scan(sql)
	g.verb = slices.IndexFunc(g.Tokens, func(t pgdump.Token) bool { return t.Text == "GRANT" || t.Text == "REVOKE" })
	g.grantee = max(g.Index("TO"), g.Index("FROM")) + 1
	return g, g.verb >= 0 && g.grantee > 0
}

func (g grant) revokes() bool { return g.At(g.verb).Text == "REVOKE" }

// withoutMaintain takes out of a grant the privilege that version 17 added. It is empty if it had no other.
func withoutMaintain(sql string) string {
	tokens := pgdump.Scan(sql)
	switch i := tokens.Index("MAINTAIN"); {
	case i < 0:
		return sql
	case tokens.At(i-1).Text == ",":
		return sql[:tokens[i-1].Start] + sql[tokens[i].End():]
	case tokens.At(i+1).Text == ",":
		return sql[:tokens[i].Start] + sql[tokens[i+1].End():]
	}
	return ""
}

// fitGrants keeps the grants to roles that the target has, by roles that the user can become.
func (p *planner) fitGrants(it *item, owner string) {
	var kept []string
	grantor, able := "", true
	for _, sql := range it.Statements {
		if p.targetSurvey.Version < 17 {
			sql = withoutMaintain(sql)
		}
		g, isGrant := readGrant(sql)
		switch {
		case sql == "":
		case g.Begins("SET", "SESSION"): // a grant passed on by someone other than the owner
			grantor = g.At(3).Name()
			able = p.targetSurvey.Roles[grantor]
		case g.Begins("RESET", "SESSION"):
			grantor, able = "", true
		case !isGrant:
			kept = append(kept, sql)
		case !able, !p.targetSurvey.has(g.At(g.grantee)), it.Type == "DEFAULT ACL" && !p.targetSurvey.Roles[g.At(5).Name()]:
			if !g.revokes() {
				p.droppedGrants = append(p.droppedGrants, sql)
			}
		case grantor != "":
			kept = append(kept, "SET LOCAL ROLE "+quote(grantor), sql, "RESET ROLE")
		default:
			kept = append(kept, sql)
			if g.revokes() && g.At(g.grantee).Name() == owner && !it.subject().present {
				it.phase = registry.PhaseVerified // the load needs the rights that the owner has given up
			}
		}
	}
	it.Statements = kept
}

// fitTablespaces puts what is in a tablespace that the user can't use into the default one.
func (p *planner) fitTablespaces() {
	var moved []string
	for _, it := range p.kept() {
		if !slices.Contains([]string{"TABLE", "MATERIALIZED VIEW", "INDEX", "CONSTRAINT"}, it.Type) {
			it.Tablespace, it.Method = "", ""
		} else if it.Tablespace != "" && !slices.Contains(p.targetSurvey.Tablespaces, it.Tablespace) {
			moved = append(moved, fmt.Sprintf("%s, from `%s`", it, it.Tablespace))
			it.Tablespace = ""
		}
	}
	p.plan.Except("tablespaces_changed", "object is in another tablespace", "objects are in another tablespace", moved)
}
