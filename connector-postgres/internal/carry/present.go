package carry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// fitPresent deals with what the target has already. It uses a schema or an extension, and refuses anything else.
func (p *planner) fitPresent() {
	for _, it := range p.kept() {
		if it.object == nil {
			continue
		}
		if _, it.present = p.present[it.object.identity]; !it.present {
			continue
		}
		if it.Type != "SCHEMA" && it.Type != "EXTENSION" {
			p.refuse("drop it there, or copy into an empty database", "the target already has %s", it)
		}
		it.Statements = slices.DeleteFunc(slices.Clone(it.Statements), func(sql string) bool { return strings.HasPrefix(sql, "CREATE ") })
	}
	for _, it := range p.kept() {
		if there, ok := p.sharedBy(it); ok && !there.Owned {
			if it.Type == "ACL" && slices.ContainsFunc(it.Statements, there.lacks) {
				p.droppedGrants = append(p.droppedGrants, it.String()+", which this role doesn't own")
			}
			it.Statements = nil
		}
	}
	// An archive has no entry for a public schema that is as it was made. The target's may have been dropped.
	public := identity{"schema", "public"}
	if _, there := p.present[public]; !there && slices.ContainsFunc(p.survey.Objects, func(o *object) bool { return o.identity == public }) {
		p.items = slices.Insert(p.items, 0, &item{Entry: pgdump.Entry{Type: "SCHEMA", Title: "public", Statements: []string{"CREATE SCHEMA public"}}})
	}
}

// lacks reports whether a statement grants something on a schema that its grantee doesn't have in the target.
func (s shared) lacks(sql string) bool {
	g, isGrant := readGrant(sql)
	if !isGrant || g.revokes() {
		return false
	}
	privileges := []string{g.At(1).Text}
	if g.At(1).Text == "ALL" {
		privileges = []string{"USAGE", "CREATE"}
	}
	return slices.ContainsFunc(privileges, func(privilege string) bool {
		return !slices.Contains(s.Restore, "GRANT "+privilege+sql[g.At(1).End():])
	})
}

// sharedBy returns the schema or extension of the target's that an item changes, if it changes one.
func (p *planner) sharedBy(it *item) (shared, bool) {
	key := ""
	if it.present {
		key = it.object.Type + " " + it.object.Name
	} else if title := pgdump.Scan(it.Title); it.isRemark() && len(title) == 2 {
		key = strings.ToLower(title[0].Text) + " " + title[1].Name()
	}
	there, ok := p.targetSurvey.Shared[key]
	return there, ok
}

// restoration returns the statements that take back what no DROP does.
func (p *planner) restoration() (statements []string) {
	var after []string
	for _, it := range slices.Backward(p.kept()) {
		there, isShared := p.sharedBy(it)
		for _, sql := range slices.Backward(it.Statements) {
			g, isGrant := readGrant(sql)
			switch {
			case it.Type == setting:
				statements = append(statements, p.resetSetting(sql)...)
			case it.Type == "DEFAULT ACL" && isGrant && !p.targetSurvey.DefaultPrivileges: // otherwise the target may have had the same
				statements = append(statements, g.reversed(sql))
			case isShared && isGrant && !g.revokes():
				statements = append(statements, fmt.Sprintf("REVOKE ALL ON %s FROM %s CASCADE", it.Title, g.At(g.grantee).Text))
			}
		}
		if isShared && len(it.Statements) > 0 && !slices.Contains(after, there.Restore[0]) {
			after = append(after, there.Restore...)
		}
	}
	return append(statements, after...)
}

func (g grant) reversed(sql string) string {
	verb, preposition := "REVOKE", "FROM"
	if g.revokes() {
		verb, preposition = "GRANT", "TO"
	}
	return sql[:g.At(g.verb).Start] + verb + sql[g.At(g.verb).End():g.At(g.grantee-1).Start] + preposition + " " + g.At(g.grantee).Text
}

// resetSetting gives a setting the value that it has in the target now.
func (p *planner) resetSetting(sql string) []string {
	tokens := pgdump.Scan(sql)
	set, role := tokens.Index("SET"), ""
	if tokens.Begins("ALTER", "ROLE") {
		role = tokens[2].Name()
	}
	alter, name := sql[:tokens[set].Start], tokens[set+1]
	for _, pair := range p.targetSurvey.Settings[role] {
		if value, same := strings.CutPrefix(pair, name.Name()+"="); same && !mayBeSecret.MatchString(pair) {
			return []string{
				"SELECT pg_catalog.set_config(" + session.Literal(name.Name()) + ", " + session.Literal(value) + ", true)",
				alter + "SET " + name.Text + " FROM CURRENT",
			}
		}
	}
	return []string{alter + "RESET " + name.Text}
}
