package carry

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/registry"
)

const asked = "as asked"

// covers reports whether `leave_behind` covers something. It also notes the names, so that the engine can report an entry that
// matches nothing.
func (p *planner) covers(kind registry.ObjectKind, names ...string) bool {
	p.plan.Leavable = append(p.plan.Leavable, names...)
	return p.request.LeaveBehind.Covers(kind, names...)
}

// leaveBehind takes out what the user has named, and what depends on that.
func (p *planner) leaveBehind() {
	for _, kind := range []registry.ObjectKind{registry.NotNulls, registry.GeneratedColumns} {
		if p.covers(kind) {
			p.refuse("remove that entry, or remove `carry`", "a carried table keeps its columns as they are, so `%s` can't be left behind", kind)
		}
	}
	for _, it := range p.items {
		var names []string
		if it.object != nil && it.object.Name != viewRule {
			names = p.names(it.object)
		} else if it.Type == setting {
			names = []string{it.Title}
		} else if table := it.subject().object; it.kind() == registry.RowSecurity && table != nil {
			names = []string{p.names(table)[0] + ".row_security"}
			if it.Type == forcedRowSecurity {
				names = append(names, p.names(table)[0]+".force_row_security")
			}
		}
		if p.covers(it.kind(), names...) || it.Type == "POLICY" && p.covers(registry.RowSecurity) {
			it.left = asked
		}
	}
	optional := p.optionalNeeds()
	for spread := true; spread; {
		spread = false
		leave := func(it, with *item) {
			if it.left == "" {
				it.left, spread = "with "+with.String(), true
			}
		}
		for _, it := range p.items {
			for _, needed := range it.needs {
				if needed.left != "" && !optional[[2]*item{it, needed}] {
					leave(it, needed)
				}
			}
			if it.left != "" && it.object != nil && it.object.Name == viewRule { // without it the view is a stand-in
				leave(p.at[address{pgClass, it.object.Relation}], it)
			}
		}
	}
	p.sortParts()
	p.countLeft()
}

const viewRule = "_RETURN"

// optionalNeeds has each pair of a table and an object that only its checks and defaults need. Leaving that object behind doesn't
// leave the table behind.
func (p *planner) optionalNeeds() map[[2]*item]bool {
	optional := map[[2]*item]bool{}
	for _, part := range p.Parts {
		for _, used := range part.Uses {
			optional[[2]*item{p.at[part.Of], p.at[used]}] = true
		}
	}
	return optional
}

// sortParts takes out of their tables the checks and defaults that are left behind, and the checks that must wait for the rows.
func (p *planner) sortParts() {
	for _, part := range p.Parts {
		whole, o := p.at[part.Of], p.objects[part.address]
		if whole == nil || whole.left != "" || o == nil || p.at[part.address] != nil {
			continue
		}
		it := &item{Entry: pgdump.Entry{Type: "DEFAULT"}, object: o, needs: []*item{whole}}
		if part.IsCheck {
			it.Type = "CHECK CONSTRAINT"
		}
		for _, used := range part.Uses {
			if needed := p.at[used]; needed != nil && needed.left != "" {
				it.left = "with " + needed.String()
			}
		}
		if p.covers(it.kind(), p.names(o)...) || part.Inherited && p.leavesParents(whole, o.Name) {
			it.left = asked
		}
		switch {
		case it.left == "" && !part.Late:
			p.inline = append(p.inline, o)
			continue
		case part.IsCheck:
			p.moveCheck(whole, it, part.Inherited)
		default:
			whole.Statements = slices.Concat([]string{cutDefault(whole.Statements[0], o.Name)}, whole.Statements[1:])
		}
		p.items, p.at[o.address] = append(p.items, it), it
	}
	// A remark on a check goes where the check went.
	slices.SortStableFunc(p.items, func(a, b *item) int { return p.afterItsCheck(a) - p.afterItsCheck(b) })
}

func (p *planner) afterItsCheck(it *item) int {
	if it.isRemark() && it.subject().Type == "CHECK CONSTRAINT" {
		return 1
	}
	return 0
}

// leavesParents reports whether the user names a check of a table that this one inherits from.
func (p *planner) leavesParents(table *item, check string) bool {
	return slices.ContainsFunc(table.needs, func(parent *item) bool {
		return parent.Type == "TABLE" && parent.object != nil && (p.covers("", p.names(parent.object)[0]+"."+check) || p.leavesParents(parent, check))
	})
}

// moveCheck makes a check of a table or a domain an item of its own.
func (p *planner) moveCheck(whole, check *item, inherited bool) {
	rest, clause := cutCheck(whole.Statements[0], check.object.Name)
	whole.Statements = slices.Concat([]string{rest}, whole.Statements[1:])
	if inherited || clause == "" {
		return
	}
	what := "TABLE"
	if whole.Class == pgType {
		what = "DOMAIN"
	}
	check.Statements = []string{"ALTER " + what + " " + whole.object.Identity + " ADD " + clause}
	for _, remark := range p.items {
		if remark.Type == "COMMENT" && remark.subject() == whole {
			if tokens := remark.tokens(); tokens.Begins("COMMENT", "ON", "CONSTRAINT") && tokens.At(3).Name() == check.object.Name {
				remark.needs, remark.left = []*item{check}, check.left
			}
		}
	}
}

// cutCheck takes a check out of CREATE TABLE or CREATE DOMAIN. The clause is empty if the statement doesn't have it.
func cutCheck(sql, name string) (rest, clause string) {
	tokens := pgdump.Scan(sql)
	for first := range tokens {
		if tokens[first].Text != "CONSTRAINT" || tokens.At(first+1).Name() != name || tokens.At(first+2).Text != "CHECK" {
			continue
		}
		last := first + 4
		for last < len(tokens)-1 && tokens[last].Depth > tokens[first].Depth {
			last++
		}
		if tokens[last+1:].Begins("NO", "INHERIT") {
			last += 2
		}
		clause = sql[tokens[first].Start:tokens[last].End()]
		switch before, after := tokens.At(first-1).Text, tokens.At(last+1).Text; {
		case before == ",":
			first--
		case after == ",":
			last++
		case before == "(" && tokens.Index("OF") >= 0: // a typed table can't have an empty list
			first, last = first-1, last+1
		}
		return sql[:tokens[first].Start] + sql[tokens[last].End():], clause
	}
	return sql, ""
}

// cutDefault takes a column's default out of CREATE TABLE.
func cutDefault(sql, column string) string {
	tokens := pgdump.Scan(sql)
	start, inColumn := -1, false
	for i, token := range tokens {
		switch {
		case token.Depth > 1:
		case start >= 0 && (token.Depth == 0 || slices.Contains([]string{",", "NOT", "COLLATE", "CONSTRAINT"}, token.Text)):
			return sql[:start] + sql[token.Start:]
		case token.Depth == 1 && (tokens.At(i-1).Text == "," && tokens[i-1].Depth == 1 || tokens.At(i-1).Depth == 0):
			inColumn = token.Name() == column
		case inColumn && token.Text == "DEFAULT" && start < 0:
			start = token.Start
		}
	}
	return sql
}

func (p *planner) countLeft() {
	var left []string
	for _, it := range p.items {
		switch {
		case it.left == "":
		case it.kind() == registry.RowSecurity:
			it.subject().altered = true
			fallthrough
		case it.object != nil && it.object.Name != viewRule || it.left == asked && it.kind() != registry.Grants:
			left = append(left, strings.TrimSuffix(it.String()+", "+it.left, ", "+asked))
		case it.left == asked:
			p.droppedGrants = append(p.droppedGrants, it.String())
		}
	}
	p.plan.Except("objects_left_behind", "object left behind", "objects left behind", left)
	p.plan.Except("replication_left_behind", "publication or subscription left behind", "publications and subscriptions left behind", p.Replication)
}
